#include "core/selection/prioritized/priority_tree.h"

#include <algorithm>
#include <limits>

#include "core/base/sizes.h"

namespace replayring {
namespace {

constexpr int64_t kWays = PriorityTree::kFanOut;

// How many nodes each level has, from the leaves' parents up.
std::vector<int64_t> LevelSizes(int64_t leaves) {
  std::vector<int64_t> sizes = {DivideUp(leaves, kWays)};
  while (sizes.back() > kWays) sizes.push_back(DivideUp(sizes.back(), kWays));
  return sizes;
}

// Weights are random to a branch predictor, so they are combined in vectors, where choices don't branch.
using Pair = double __attribute__((vector_size(2 * sizeof(double)), may_alias));
constexpr Pair kZeros = {0, 0};
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Pair Larger(Pair a, Pair b) { return a > b ? a : b; }
Pair Smaller(Pair a, Pair b) { return a < b ? a : b; }

PriorityTree::Totals Combine(const double* sums, const double* mosts, const double* leasts) {
  constexpr Pair kNone = {kInfinity, kInfinity};
  Pair sum = kZeros;
  Pair most = kZeros;
  Pair least = kNone;
  for (int i = 0; i < kWays / 2; ++i) {
    sum += Larger(reinterpret_cast<const Pair*>(sums)[i], kZeros);
    most = Larger(most, reinterpret_cast<const Pair*>(mosts)[i]);
    const Pair low = reinterpret_cast<const Pair*>(leasts)[i];
    least = Smaller(least, low > kZeros ? low : kNone);
  }
  const double lowest = std::min(least[0], least[1]);
  return {sum[0] + sum[1], std::max(most[0], most[1]), lowest < kInfinity ? lowest : 0};
}

// The child at which the running sum passes `target`, which becomes the rest.
int64_t Descend(const double* children, double& target) {
  std::array<double, kWays + 1> before{};
  for (int i = 0; i < kWays; i += 2) {
    const Pair weights = Larger(*reinterpret_cast<const Pair*>(children + i), kZeros);
    before[i + 1] = before[i] + weights[0];
    before[i + 2] = before[i] + (weights[0] + weights[1]);
  }
  int64_t child = 0;
  for (int i = 1; i < kWays; ++i) child += static_cast<int64_t>(before[i] <= target);
  while (children[child] <= 0) --child;  // Rounding can carry a target past the last positive child.
  target -= before[child];
  return child;
}

}  // namespace

PriorityTree::PriorityTree(int64_t leaves, Arena& arena) {
  const std::vector<int64_t> sizes = LevelSizes(leaves);
  arena.Reserve(leaves_, RoundUp(leaves, kFanOut));
  levels_.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    arena.Reserve(levels_[i].nodes, DivideUp(sizes[i], kFanOut));
    arena.Reserve(levels_[i].is_stale, sizes[i]);
    arena.Reserve(levels_[i].stale, sizes[i], Arena::Region::kSmallPages);
  }
}

const PriorityTree::Totals& PriorityTree::Refresh() {
  constexpr size_t kAhead = 6;
  if (levels_[0].stale_count == 0) return totals_;
  const auto combine = [](const Siblings& nodes) {
    return Combine(nodes.sum.data(), nodes.most.data(), nodes.least.data());
  };
  for (size_t height = 0; height < levels_.size(); ++height) {
    Level& level = levels_[height];
    for (size_t i = 0; i < level.stale_count; ++i) {
      const Siblings& later = level.nodes[level.stale[std::min(i + kAhead, level.stale_count - 1)] / kFanOut];
      for (const Line* line : {&later.sum, &later.most, &later.least}) __builtin_prefetch(line);

      const int64_t node = level.stale[i];
      const double* line = leaves_.data() + node * kFanOut;
      const Totals totals = height == 0 ? Combine(line, line, line) : combine(levels_[height - 1].nodes[node]);
      Siblings& siblings = level.nodes[node / kFanOut];
      siblings.sum[node % kFanOut] = totals.sum;
      siblings.most[node % kFanOut] = totals.most;
      siblings.least[node % kFanOut] = totals.least;
      level.is_stale[node] = 0;
      if (height + 1 < levels_.size()) Touch(levels_[height + 1], node / kFanOut);
    }
    level.stale_count = 0;
  }
  return totals_ = combine(levels_.back().nodes.front());
}

// A block of draws goes down a level at a time, so that their cache misses overlap.
void PriorityTree::Find(std::span<double> targets, std::span<int64_t> leaves) const {
  constexpr size_t kBlock = 64;
  const auto children_of = [this](int64_t height, int64_t node) {
    return height < 0 ? leaves_.data() + node * kFanOut : levels_[height].nodes[node].sum.data();
  };
  std::ranges::fill(leaves, 0);
  for (size_t first = 0; first < leaves.size(); first += kBlock) {
    const size_t end = std::min(first + kBlock, leaves.size());
    for (int64_t height = std::ssize(levels_) - 1; height >= -1; --height) {
      for (size_t i = first; i < end; ++i) {
        leaves[i] = leaves[i] * kFanOut + Descend(children_of(height, leaves[i]), targets[i]);
        if (height >= 0) __builtin_prefetch(children_of(height - 1, leaves[i]));
      }
    }
  }
}

}  // namespace replayring
