#pragma once

#include <cstdint>
#include <span>

#include "core/memory/arena.h"

namespace replayring {

// How many whole episodes a table has of each length, kept so that it can count their starts for any slice length.
//
// An episode of n rows has n - L + 1 starts of slices of length L. So the episodes of L rows or more have
// rows - (L - 1) * episodes of them, and a Fenwick tree over the lengths gives those two sums. Not thread-safe.
class LengthCounts {
 public:
  LengthCounts(int64_t most_rows, Arena& arena) { arena.Reserve(nodes_, most_rows + 1, Arena::Region::kSmallPages); }

  // `episodes` is negative to remove some.
  void Add(int64_t length, int64_t episodes);
  void Clear();

  int64_t CountStarts(int64_t slice_length) const;
  // Or 0 if there is none.
  int64_t Longest() const;

 private:
  struct Sums {
    int64_t episodes = 0;
    int64_t rows = 0;
  };

  Sums AtLeast(int64_t length) const;

  std::span<Sums> nodes_;  // From 1.
  Sums total_;
  int64_t longest_ever_ = 0;
};

}  // namespace replayring
