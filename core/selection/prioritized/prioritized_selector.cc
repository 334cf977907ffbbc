#include "core/selection/prioritized/prioritized_selector.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/sizes.h"
#include "core/base/status.h"

namespace replayring {
namespace {

// An odd number of cache lines, as for the rings themselves.
int64_t LeafStride(int64_t capacity) { return (DivideUp(capacity, PriorityTree::kFanOut) | 1) * PriorityTree::kFanOut; }

double WeightOf(double priority, double alpha) {
  // Within these bounds no sum overflows, and no probability rounds to zero.
  constexpr double kMostWeight = 1e140;
  return priority > 0 ? std::clamp(alpha == 1 ? priority : std::pow(priority, alpha), 1 / kMostWeight, kMostWeight) : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PriorityIndex>> PriorityIndex::Create(const Table& table, const Sampler& sampler,
                                                                     const EpisodeIndex& episodes, Executor& executor) {
  RR_ASSIGN_OR_RETURN(PriorityTree tree, PriorityTree::Create(table.num_envs * LeafStride(table.capacity)));
  return std::make_unique<PriorityIndex>(table, sampler, episodes, executor, std::move(tree));
}

int64_t PriorityIndex::Bytes(const Table& table) {
  return PriorityTree::Bytes(table.num_envs * LeafStride(table.capacity)) + table.num_envs * int64_t{sizeof(Ring)};
}

PriorityIndex::PriorityIndex(const Table& table, const Sampler& sampler, const EpisodeIndex& episodes,
                             Executor& executor, PriorityTree tree)
    : rule_(StartRule::Of(sampler)),
      alpha_(std::get<Prioritized>(sampler.kind).alpha),
      capacity_(table.capacity),
      stride_(LeafStride(table.capacity)),
      episodes_(episodes),
      executor_(executor),
      tree_(std::move(tree)),
      rings_(table.num_envs) {}

void PriorityIndex::BeginCall() {
  const double most = Fresh().most;
  default_weight_ = most > 0 ? most : 1;
}

void PriorityIndex::Add(const NewRows& rows) {
  const RingExtent& extent = episodes_.rings()[rows.env];
  const int64_t first_step = extent.head - std::ssize(rows.flags);
  const int64_t first = extent.FirstWithHistory(rule_.history);
  ExpireBelow(rows.env, std::min(first, first_step));
  rings_[rows.env].first = first;

  if (saved_ == nullptr) WeighRows(rows, first_step);
  rings_[rows.env].cursor.FollowRows(rule_, first_step, rows.flags, [&](int64_t start) { Activate(rows.env, start); });
}

// A final row without a priority takes that of the row before it, so that an episode which is kept out of the draws
// stays out.
void PriorityIndex::WeighRows(const NewRows& rows, int64_t first_step) {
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

void PriorityIndex::Interrupt(int64_t env) {
  rings_[env].open = false;
  rings_[env].cursor.EndEpisode(rule_, episodes_.rings()[env].head, [&](int64_t start) { Activate(env, start); });
}

void PriorityIndex::Clear() {
  for (int64_t env = 0; env < std::ssize(rings_); ++env) ExpireBelow(env, episodes_.rings()[env].head);
}

void PriorityIndex::SaveRows(int64_t env, int64_t first_step, std::span<double> state) {
  Fresh();
  for (int64_t step = first_step; double& weight : state) weight = std::abs(tree_.leaf(LeafOf(env, step++)));
}

void PriorityIndex::BeginLoad(const Sampler* saved, int64_t /*dropped*/) {
  saved_ = saved != nullptr ? &std::get<Prioritized>(saved->kind) : nullptr;
}

void PriorityIndex::LoadRows(int64_t env, int64_t first_step, std::span<const std::byte> state) {
  // Under an alpha of 0, all that was kept of a priority is whether it is positive.
  const double power = saved_->alpha > 0 ? alpha_ / saved_->alpha : 1;
  const int64_t too_old = episodes_.rings()[env].head - capacity_.divisor() - first_step;
  for (size_t row = std::max<int64_t>(too_old, 0); row < state.size() / sizeof(double); ++row) {
    double weight = 0;
    std::memcpy(&weight, &state[row * sizeof(double)], sizeof(double));
    tree_.Set(LeafOf(env, first_step + row), -WeightOf(weight, power));
  }
}

void PriorityIndex::StartRing(int64_t env) {
  const RingExtent& extent = episodes_.rings()[env];
  rings_[env].first = extent.head;
  rings_[env].cursor.StartAt(rule_, extent.head, extent.open_start);
}

void PriorityIndex::EndLoad() {
  saved_ = nullptr;
  Fresh();
}

void PriorityIndex::Activate(int64_t env, int64_t start) {
  if (start < rings_[env].first) return;
  const int64_t leaf = LeafOf(env, start);
  tree_.Set(leaf, std::abs(tree_.leaf(leaf)));
}

// The weights stay: after a restore with a shorter history, their rows are starts again.
void PriorityIndex::ExpireBelow(int64_t env, int64_t end) {
  for (int64_t& step = rings_[env].first; step < end; ++step) {
    const int64_t leaf = LeafOf(env, step);
    tree_.Set(leaf, -std::abs(tree_.leaf(leaf)));
  }
}

const PriorityTree::Totals& PriorityIndex::Fresh() {
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < pending_.size(); ++i) {
    __builtin_prefetch(&tree_.leaf(pending_[std::min(i + kAhead, pending_.size() - 1)].leaf));
    const auto [leaf, priority] = pending_[i];
    tree_.Set(leaf, std::copysign(WeightOf(priority, alpha_), tree_.leaf(leaf)));
  }
  pending_.clear();
  return tree_.Refresh();
}

void PriorityIndex::Select(Random& random, Selection& selection) {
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

  const int64_t capacity = capacity_.divisor();
  for (size_t i = 0; i < targets.size(); ++i) {
    const int64_t leaf = selection.starts[i];
    const auto [env, position] = stride_.Divide(leaf);
    const int64_t oldest = episodes_.rings()[env].oldest;
    const int64_t ahead = position - capacity_.Divide(oldest).remainder;
    selection.envs[i] = env;
    selection.starts[i] = oldest + ahead + (ahead < 0 ? capacity : 0);
    selection.probabilities[i] = tree_.leaf(leaf) / totals.sum;
  }
  selection.least_probability = totals.least / totals.sum;
}

}  // namespace replayring
