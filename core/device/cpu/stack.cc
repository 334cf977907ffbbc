// Copies each row together with the frames before it.
#include <algorithm>
#include <cstring>

#include "core/device/cpu/tiles.h"
#include "core/request/step_flags.h"

namespace replayring {
namespace {

bool IsFirstAt(const GatherPlan& plan, int64_t env, int64_t position) {
  return (static_cast<uint8_t>(*plan.flags.Row(env, position)) & kStepFirst) != 0;
}

// How many rows of its episode precede a row, counted up to `most`.
int64_t RowsBefore(const GatherPlan& plan, int64_t env, int64_t position, int64_t most) {
  int64_t count = 0;
  for (; count < most && !IsFirstAt(plan, env, position); ++count)
    position = (position == 0 ? plan.capacity : position) - 1;
  return count;
}

// The stack for the row at `position`, whose episode has `before` earlier rows.
void CopyStack(const GatherPlan::Stack& stack, int64_t capacity, int64_t env, int64_t position, int64_t before,
               std::byte* out) {
  const ColumnView& from = stack.copy.from;
  const int64_t stored = before + 1;
  const int64_t oldest = position - before + (position < before ? capacity : 0);
  for (int64_t frame = stored; frame < stack.frames; ++frame, out += from.row_bytes) {
    if (stack.repeat) {
      from.ReadRows(env, oldest, 1, out);
    } else {
      std::memset(out, 0, from.row_bytes);
    }
  }
  const int64_t unwrapped = std::min(stored, capacity - oldest);
  from.ReadRows(env, oldest, unwrapped, out);
  if (position < before) from.ReadRows(env, 0, stored - unwrapped, out + unwrapped * from.row_bytes);
}

}  // namespace

void GatherStacks(const GatherPlan& plan, const Tile& tile) {
  constexpr int64_t kAhead = 4;
  for (const GatherPlan::Stack& stack : plan.stacks) {
    const GatherPlan::Copy& copy = stack.copy;
    const int64_t history = stack.frames - 1;
    for (int64_t slice = tile.begin; slice < tile.end; ++slice) {
      if (const int64_t next = slice + kAhead; next < tile.end) {
        const int64_t position = (plan.starts[next] + tile.first_row) % plan.capacity;
        __builtin_prefetch(plan.flags.Row(plan.envs[next], position));
        if (copy.from.dense())
          __builtin_prefetch(copy.from.Row(plan.envs[next], std::max<int64_t>(0, position - history)));
      }
      const int64_t env = plan.envs[slice];
      const int64_t valid = plan.valid_rows.empty() ? plan.length : plan.valid_rows[slice];
      int64_t position = (plan.starts[slice] + tile.first_row) % plan.capacity;
      int64_t before = 0;
      for (int64_t t = tile.first_row; t < tile.first_row + tile.rows; ++t) {
        std::byte* out = copy.out + slice * copy.slice_stride + t * copy.step_stride;
        if (t >= valid) {
          std::memset(out, 0, stack.frames * copy.from.row_bytes);
          continue;
        }
        before = t == tile.first_row ? RowsBefore(plan, env, position, history) : std::min(before + 1, history);
        if (IsFirstAt(plan, env, position)) before = 0;
        CopyStack(stack, plan.capacity, env, position, before, out);
        if (++position == plan.capacity) position = 0;
      }
    }
  }
}

}  // namespace replayring
