#pragma once

#include <span>
#include <vector>

#include "core/index/episode_index.h"

namespace replayring {

// A set of starts that can find its k-th member: a bit for each step, under a tree of counts. The order depends only on
// the starts and the capacity. Not thread-safe.
class RankedStarts {
 public:
  RankedStarts(int64_t num_envs, int64_t capacity, Arena& arena);

  // Adds the steps [begin, end) of a ring, or removes them.
  void Assign(int64_t env, int64_t begin, int64_t end, bool member);
  void Clear();

  // Turns each rank in `starts`, which is below the size of the set, into that member.
  void Find(std::span<const RingExtent> rings, std::span<int64_t> envs, std::span<int64_t> starts) const;

 private:
  static constexpr int64_t kFanOut = 8;

  void ClearBelow(int64_t height, int64_t node);

  RingBits bits_;
  // The first level has a node for each word, and each further one for a cache line of the level before it. A node
  // counts the members below it and below the nodes before it in its cache line.
  std::vector<std::span<int64_t>> levels_;
};

}  // namespace replayring
