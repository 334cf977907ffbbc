#pragma once

#include <algorithm>

#include "core/base/sizes.h"
#include "core/request/schema.h"

namespace replayring {

// The size of a table's rings.
//
// A ring has a few spare rows beyond its capacity, and an append copies into those. So it disturbs no reader, and if it
// fails it has overwritten nothing. They also give a checkpoint a head start on the writers.
struct RingShape {
  static RingShape Of(const Table& table) {
    constexpr int64_t kRowsPerSpare = 64;
    constexpr int64_t kMostSpareBytes = int64_t{64} << 20;
    const int64_t spare = std::min({DivideUp(table.capacity, kRowsPerSpare), kMaxRows - table.capacity,
                                    kMostSpareBytes / SizeProduct(table.num_envs, RowBytes(table))});
    return {table.num_envs, table.capacity, table.capacity + spare};
  }

  int64_t spare() const { return rows - capacity; }

  int64_t num_envs;
  int64_t capacity;  // How many steps a ring holds.
  int64_t rows;      // The capacity and the spare rows. Step s lies at position s % rows.
};

}  // namespace replayring
