// Weights that can be drawn from in proportion.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/memory/arena.h"

namespace replayring {

// A tree with a cache line of children to each node. A node's sum is always worked out anew from its children, so
// rounding cannot build up. A negative leaf counts as zero, and so can hold a weight for later. Not thread-safe.
class PriorityTree {
 public:
  static constexpr int64_t kFanOut = 8;

  struct Totals {
    double sum = 0;
    double most = 0;
    double least = 0;  // Of the positive leaves, or 0 if there is none.
  };

  // All leaves start as zero.
  PriorityTree(int64_t leaves, Arena& arena);

  const double& leaf(int64_t index) const { return leaves_[index]; }
  void Set(int64_t index, double weight) {
    if (leaves_[index] > 0 || weight > 0) Touch(levels_[0], index / kFanOut);
    leaves_[index] = weight;
  }

  // Brings the nodes up to date with the leaves.
  const Totals& Refresh();

  // For each target in [0, sum], finds the positive leaf at which the running sum passes it. The tree must be fresh
  // and have such a leaf. The targets are used up.
  void Find(std::span<double> targets, std::span<int64_t> leaves) const;

 private:
  using Line = std::array<double, kFanOut>;
  struct Siblings {
    Line sum;
    Line most;
    Line least;
  };
  struct Level {
    std::span<Siblings> nodes;
    std::span<uint8_t> is_stale;
    std::span<int64_t> stale;  // The first `stale_count` are the nodes whose children have changed.
    size_t stale_count = 0;
  };

  static void Touch(Level& level, int64_t node) {
    if (level.is_stale[node] == 0) level.stale[level.stale_count++] = node;
    level.is_stale[node] = 1;
  }

  std::span<double> leaves_;
  std::vector<Level> levels_;  // From the leaves' parents up to a level of one Siblings.
  Totals totals_;
};

}  // namespace replayring
