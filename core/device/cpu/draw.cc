// Cuts the work of a batch into tiles, and runs those in parallel.
#include "core/device/cpu/tiles.h"

namespace replayring {
namespace {

void RunTiles(std::span<const GatherPlan> gathers, const TransitionPlan* transitions, Executor& executor) {
  const int64_t slices = std::ssize(gathers.front().envs);
  const int64_t length = gathers.front().length;
  if (slices == 0) return;
  int64_t row_bytes = 0;
  int64_t pieces = transitions != nullptr ? 1 + std::ssize(transitions->rewards) : 0;
  for (const GatherPlan& gather : gathers) {
    for (const GatherPlan::Copy& copy : gather.copies) row_bytes += copy.from.row_bytes;
    for (const GatherPlan::Stack& stack : gather.stacks) row_bytes += stack.frames * stack.copy.from.row_bytes;
    row_bytes += gather.flags_copy ? 1 : 0;
    pieces += std::ssize(gather.copies) + std::ssize(gather.stacks) + (gather.flags_copy ? 1 : 0);
  }
  const int64_t bytes = slices * length * row_bytes;
  const int64_t tasks = executor.TasksFor(bytes, slices * pieces);
  const int64_t groups = std::min(tasks, slices);
  const int64_t parts = std::min(tasks / groups, length);  // A few long slices are cut along time too.
  executor.Run(groups * parts, [&](int64_t task) {
    const int64_t group = task / parts;
    const int64_t part = task % parts;
    const int64_t first_row = length * part / parts;
    const Tile tile{slices * group / groups, slices * (group + 1) / groups, first_row,
                    length * (part + 1) / parts - first_row};
    if (transitions != nullptr) FollowTransitions(gathers.front(), *transitions, tile);
    for (const GatherPlan& gather : gathers) GatherTile(gather, tile, bytes);
  });
}

}  // namespace

void RunGather(const GatherPlan& plan, Executor& executor) { RunTiles({&plan, 1}, nullptr, executor); }

void RunDraw(const DrawPlan& plan, Executor& executor) {
  RunTiles(plan.gathers, plan.transitions ? &*plan.transitions : nullptr, executor);
}

}  // namespace replayring
