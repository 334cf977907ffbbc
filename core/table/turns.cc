#include "core/table/turns.h"

namespace replayring {

namespace {

bool Conflict(Turn::Use a, Turn::Use b) {
  return a != Turn::Use::kAppend && b != Turn::Use::kAppend && (a != b || a == Turn::Use::kEdit);
}

bool Pins(const Turn& turn) { return turn.use == Turn::Use::kRead || turn.use == Turn::Use::kEdit; }

}  // namespace

bool Turns::MayStart(const Turn& turn) const {
  for (size_t use = 0; use < running_.size(); ++use) {
    if (running_[use] > 0 && Conflict(turn.use, static_cast<Turn::Use>(use))) return false;
  }
  for (const Turn* ahead = line_.first(); ahead != nullptr && ahead != &turn; ahead = ahead->later) {
    if (Conflict(turn.use, ahead->use)) return false;
  }
  return true;
}

void Turns::SetInLine(Turn& turn, bool in_line) {
  if (in_line == (turn.stage == Turn::Stage::kInLine)) return;
  in_line ? line_.PushBack(turn) : line_.Remove(turn);
  turn.stage = in_line ? Turn::Stage::kInLine : Turn::Stage::kIdle;
}

void Turns::Start(Turn& turn) {
  SetInLine(turn, false);
  turn.stage = Turn::Stage::kRunning;
  turn.appended_before = appended_;
  if (turn.use != Turn::Use::kAppend) ++running_[static_cast<size_t>(turn.use)];
  if (Pins(turn)) pinning_.PushBack(turn);
}

void Turns::End(Turn& turn) {
  turn.stage = Turn::Stage::kIdle;
  if (turn.use != Turn::Use::kAppend) --running_[static_cast<size_t>(turn.use)];
  if (Pins(turn)) pinning_.Remove(turn);
}

bool Turns::IsPinned(std::span<const RingExtent> rings, const RingShape& shape, std::span<const int64_t> rows,
                     int64_t most_rows) const {
  return pinning_.Any([&](const Turn& turn) {
    if (appended_ - turn.appended_before + most_rows <= shape.spare()) return false;
    for (size_t i = 0; i < turn.pinned.envs.size(); ++i) {
      const int64_t env = turn.pinned.envs[i];
      if (rows[env] > 0 && turn.pinned.starts[i] - turn.history < rings[env].head + rows[env] - shape.rows) return true;
    }
    return turn.use == Turn::Use::kEdit;
  });
}

}  // namespace replayring
