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

// `bytes` is the size of the whole batch.
void GatherTile(const GatherPlan& plan, const Tile& tile, int64_t bytes);
// The part of that which is for stacked fields.
void GatherStacks(const GatherPlan& plan, const Tile& tile);
// Finds the ends of the tile's transitions, and sums their rewards.
void FollowTransitions(const GatherPlan& now, const TransitionPlan& plan, const Tile& tile);

}  // namespace replayring
