// The parts of a gather that one task does.
#pragma once

#include <cstdint>

#include "core/device/plan.h"

namespace replayring {

// Rows [first_row, first_row + rows) of slices [begin, end).
struct Tile {
  int64_t begin;
  int64_t end;
  int64_t first_row;
  int64_t rows;
};

// What all of the plan writes.
int64_t GatheredBytes(const GatherPlan& plan);

// `bytes` is the size of the whole batch.
void GatherTile(const GatherPlan& plan, const Tile& tile, int64_t bytes);
// The part of that which is for stacked fields.
void GatherStacks(const GatherPlan& plan, const Tile& tile);

}  // namespace replayring
