#include "core/samplers/priority_index.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/sizes.h"
#include "core/status.h"

namespace replayring {
namespace {

// An odd number of cache lines, as for the rings themselves.
int64_t LeafStride(int64_t capacity) { return (DivideUp(capacity, PriorityTree::kFanOut) | 1) * PriorityTree::kFanOut; }

}  // namespace

absl::StatusOr<std::unique_ptr<PriorityIndex>> PriorityIndex::Create(const Table& table, const Sampler& sampler,
                                                                     const EpisodeIndex& episodes) {
  RR_ASSIGN_OR_RETURN(PriorityTree tree, PriorityTree::Create(table.num_envs * LeafStride(table.capacity)));
  return std::make_unique<PriorityIndex>(table, sampler, episodes, std::move(tree));
}

int64_t PriorityIndex::Bytes(const Table& table) {
  return PriorityTree::Bytes(table.num_envs * LeafStride(table.capacity)) + table.num_envs * int64_t{sizeof(Ring)};
}

double PriorityIndex::WeightOf(double priority, double alpha) {
  // Within these bounds no sum overflows, and no probability rounds to zero.
  constexpr double kMostWeight = 1e140;
  return priority > 0 ? std::clamp(std::pow(priority, alpha), 1 / kMostWeight, kMostWeight) : 0;
}

PriorityIndex::PriorityIndex(const Table& table, const Sampler& sampler, const EpisodeIndex& episodes,
                             PriorityTree tree)
    : rule_(StartRule::Of(sampler)),
      alpha_(std::get<Prioritized>(sampler.kind).alpha),
      capacity_(table.capacity),
      stride_(LeafStride(table.capacity)),
      episodes_(episodes),
      tree_(std::move(tree)),
      rings_(table.num_envs) {}

void PriorityIndex::BeginCall() {
  const double most = tree_.Refresh().most;
  default_weight_ = most > 0 ? most : 1;
}

void PriorityIndex::Add(const NewRows& rows) {
  const RingExtent& extent = episodes_.rings()[rows.env];
  const int64_t first_step = extent.head - std::ssize(rows.flags);
  const int64_t first = extent.FirstWithHistory(rule_.history);
  ExpireBelow(rows.env, std::min(first, first_step));
  rings_[rows.env].first = first;

  for (int64_t step = std::max(first_step, extent.oldest); step < extent.head; ++step) {
    double priority = NAN;
    if (rows.priorities != nullptr) {
      std::memcpy(&priority, rows.priorities + (step - first_step) * sizeof(double), sizeof(double));
    }
    tree_.Set(LeafOf(rows.env, step), -(std::isnan(priority) ? default_weight_ : WeightOf(priority, alpha_)));
  }
  rings_[rows.env].cursor.FollowRows(rule_, first_step, rows.flags, [&](int64_t start) { Activate(rows.env, start); });
}

void PriorityIndex::Interrupt(int64_t env) {
  rings_[env].cursor.EndEpisode(rule_, episodes_.rings()[env].head, [&](int64_t start) { Activate(env, start); });
}

void PriorityIndex::Clear() {
  for (int64_t env = 0; env < std::ssize(rings_); ++env) ExpireBelow(env, episodes_.rings()[env].head);
}

void PriorityIndex::Activate(int64_t env, int64_t start) {
  if (start < rings_[env].first) return;
  const int64_t leaf = LeafOf(env, start);
  tree_.Set(leaf, std::abs(tree_.leaf(leaf)));
}

void PriorityIndex::ExpireBelow(int64_t env, int64_t end) {
  for (int64_t& step = rings_[env].first; step < end; ++step) tree_.Set(LeafOf(env, step), -0.0);
}

void PriorityIndex::SetWeight(int64_t env, int64_t step, double weight) {
  const int64_t leaf = LeafOf(env, step);
  tree_.Set(leaf, std::copysign(weight, tree_.leaf(leaf)));
}

void PriorityIndex::Select(Random& random, Selection& selection) {
  const PriorityTree::Totals totals = tree_.Refresh();
  std::vector<double> targets(selection.starts.size());
  for (double& target : targets) target = random.Fraction() * totals.sum;
  tree_.Find(targets, selection.starts);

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
