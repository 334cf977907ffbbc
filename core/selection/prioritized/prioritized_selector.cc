#include "core/selection/prioritized/prioritized_selector.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/sizes.h"

namespace replayring {

namespace {

// An odd number of cache lines, as for the rings themselves.
int64_t LeafStride(int64_t rows) { return (DivideUp(rows, PriorityTree::kFanOut) | 1) * PriorityTree::kFanOut; }

double WeightOf(double priority, double alpha) {
  // Within these bounds no sum overflows, and no probability rounds to zero.
  constexpr double kMostWeight = 1e140;
  return priority > 0 ? std::clamp(alpha == 1 ? priority : std::pow(priority, alpha), 1 / kMostWeight, kMostWeight) : 0;
}

}  // namespace

std::unique_ptr<Selector> MakePrioritizedSelector(const Sampler& sampler, const SelectorContext& context) {
  if (!std::holds_alternative<Prioritized>(sampler.kind)) return nullptr;
  return std::make_unique<PrioritizedSelector>(sampler, context);
}

PrioritizedSelector::PrioritizedSelector(const Sampler& sampler, const SelectorContext& context)
    : rule_(StartRule::Of(sampler)),
      alpha_(std::get<Prioritized>(sampler.kind).alpha),
      capacity_(context.table.capacity),
      spare_(context.storage.shape().spare()),
      stride_(LeafStride(capacity_.divisor())),
      episodes_(context.episodes),
      executor_(context.executor),
      tree_(context.table.num_envs * stride_.divisor(), context.arena) {
  context.arena.Reserve(rings_, context.table.num_envs);
  context.arena.Reserve(overwritten_, context.table.num_envs * spare_, Arena::Region::kSmallPages);
}

void PrioritizedSelector::BeginCall() noexcept {
  const double most = Fresh().most;
  default_weight_ = most > 0 ? most : 1;
}

void PrioritizedSelector::Add(const NewRows& rows) noexcept {
  const RingExtent& extent = episodes_.rings()[rows.env];
  const int64_t first_step = extent.head - std::ssize(rows.flags);
  const int64_t first = extent.FirstWithHistory(rule_.history);
  ExpireBelow(rows.env, std::min(first, first_step));
  rings_[rows.env].first = first;

  KeepForSave(rows);
  if (saved_ == nullptr) WeighRows(rows, first_step);
  rings_[rows.env].cursor.FollowRows(rule_, first_step, rows.flags, [&](int64_t start) { Activate(rows.env, start); });
}

// A final row without a priority takes that of the row before it, so that an episode which is kept out of the draws
// stays out.
void PrioritizedSelector::WeighRows(const NewRows& rows, int64_t first_step) {
  const int64_t oldest = episodes_.rings()[rows.env].oldest;
  bool& open = rings_[rows.env].open;
  double weight = open ? std::abs(tree_.leaf(LeafOf(rows.env, first_step - 1))) : 0;
  for (int64_t row = 0; row < std::ssize(rows.flags); ++row) {
    double priority = NAN;
    if (rows.priorities != nullptr) std::memcpy(&priority, rows.priorities + row * sizeof(double), sizeof(double));
    const bool last = rows.flags[row] != 0;
    if (!std::isnan(priority)) {
      weight = WeightOf(priority, alpha_);
    } else if (!last || !open) {
      weight = default_weight_;
    }
    open = !last;
    if (first_step + row >= oldest) tree_.Set(LeafOf(rows.env, first_step + row), -weight);
  }
}

void PrioritizedSelector::Interrupt(int64_t env, const RingExtent& /*before*/) noexcept {
  rings_[env].open = false;
  rings_[env].cursor.EndEpisode(rule_, episodes_.rings()[env].head, [&](int64_t start) { Activate(env, start); });
}

void PrioritizedSelector::Clear() noexcept {
  for (int64_t env = 0; env < std::ssize(rings_); ++env) ExpireBelow(env, episodes_.rings()[env].head);
}

void PrioritizedSelector::SetPriorities(std::vector<Priority>&& priorities) noexcept {
  Fresh();
  put_off_ = std::move(priorities);
}

void PrioritizedSelector::BeginSave() noexcept {
  for (size_t env = 0; env < rings_.size(); ++env) rings_[env].saved_head = episodes_.rings()[env].head;
}

void PrioritizedSelector::KeepForSave(const NewRows& rows) {
  const int64_t end = rows.before.head + std::ssize(rows.flags) - capacity_.divisor();
  const int64_t begin = std::max({rows.before.head - capacity_.divisor(), end - spare_, int64_t{0}});
  for (int64_t step = begin; step < std::min(end, rings_[rows.env].saved_head); ++step) {
    overwritten_[rows.env * spare_ + step % spare_] = tree_.leaf(LeafOf(rows.env, step));
  }
}

void PrioritizedSelector::SaveRows(int64_t env, int64_t first_step, std::span<double> state) {
  Fresh();
  const int64_t first_leaf = episodes_.rings()[env].head - capacity_.divisor();
  for (int64_t step = first_step; double& weight : state) {
    weight = std::abs(step < first_leaf ? overwritten_[env * spare_ + step % spare_] : tree_.leaf(LeafOf(env, step)));
    ++step;
  }
}

void PrioritizedSelector::BeginLoad(const Sampler* saved, int64_t /*dropped*/) {
  saved_ = saved != nullptr ? &std::get<Prioritized>(saved->kind) : nullptr;
}

void PrioritizedSelector::StartRing(int64_t env) {
  const RingExtent& extent = episodes_.rings()[env];
  rings_[env].first = extent.head;
  rings_[env].cursor.StartAt(rule_, extent.head, extent.open_start);
}

void PrioritizedSelector::LoadRows(int64_t env, int64_t first_step, std::span<const double> state) {
  // Under an alpha of 0, all that was kept of a priority is whether it is positive.
  const double power = saved_->alpha > 0 ? alpha_ / saved_->alpha : 1;
  for (int64_t row = std::max<int64_t>(episodes_.rings()[env].oldest - first_step, 0); row < std::ssize(state); ++row) {
    tree_.Set(LeafOf(env, first_step + row), -WeightOf(state[row], power));
  }
}

void PrioritizedSelector::EndLoad() {
  saved_ = nullptr;
  Fresh();
}

void PrioritizedSelector::Activate(int64_t env, int64_t start) {
  if (start < rings_[env].first) return;
  const int64_t leaf = LeafOf(env, start);
  tree_.Set(leaf, std::abs(tree_.leaf(leaf)));
}

// The weights stay: after a restore with a shorter history, their rows are starts again.
void PrioritizedSelector::ExpireBelow(int64_t env, int64_t end) {
  for (int64_t& step = rings_[env].first; step < end; ++step) {
    const int64_t leaf = LeafOf(env, step);
    tree_.Set(leaf, -std::abs(tree_.leaf(leaf)));
  }
}

const PriorityTree::Totals& PrioritizedSelector::Fresh() {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < put_off_.size(); ++i) {
    const Priority& later = put_off_[std::min(i + kAhead, put_off_.size() - 1)];
    __builtin_prefetch(&tree_.leaf(LeafOf(later.env, later.step)));
    const int64_t leaf = LeafOf(put_off_[i].env, put_off_[i].step);
    tree_.Set(leaf, std::copysign(WeightOf(put_off_[i].value, alpha_), tree_.leaf(leaf)));
  }
  put_off_ = std::vector<Priority>();
  return tree_.Refresh();
}

void PrioritizedSelector::Select(const StartRule& /*rule*/, Random& random, Selection& selection) {
  const PriorityTree::Totals totals = Fresh();
  std::vector<double> targets(selection.starts.size());
  for (double& target : targets) target = random.Fraction() * totals.sum;
  // A descent misses the cache about as often as the copy of this many separate pieces would.
  constexpr int64_t kPiecesPerDraw = 4;
  const int64_t count = std::ssize(targets);
  const int64_t tasks = executor_.TasksFor(0, count * kPiecesPerDraw);
  executor_.Run(tasks, [&](int64_t task) {
    const int64_t begin = count * task / tasks;
    const int64_t size = count * (task + 1) / tasks - begin;
    tree_.Find(std::span(targets).subspan(begin, size), selection.starts.subspan(begin, size));
  });

  for (size_t i = 0; i < targets.size(); ++i) {
    const int64_t leaf = selection.starts[i];
    const auto [env, position] = stride_.Divide(leaf);
    const int64_t oldest = episodes_.rings()[env].oldest;
    const int64_t ahead = position - capacity_.Divide(oldest).remainder;
    selection.envs[i] = env;
    selection.starts[i] = oldest + ahead + (ahead < 0 ? capacity_.divisor() : 0);
    selection.probabilities[i] = tree_.leaf(leaf) / totals.sum;
  }
  selection.least_probability = totals.least / totals.sum;
}

}  // namespace replayring
