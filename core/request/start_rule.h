// Decides which rows may start a slice or a transition, and at which append each of them becomes eligible.
#pragma once

#include <cstdint>
#include <span>

#include "core/base/sizes.h"
#include "replayring/samplers.h"

namespace replayring {

struct StartRule {
  int64_t length = 1;
  Boundary boundary = Boundary::kEpisode;
  int64_t period = 1;
  int64_t history = 0;       // This many rows before a start must be stored too, if its episode has them.
  bool transitions = false;  // A transition is a padded slice of n_step + 1 rows that starts before a last row.

  static StartRule ForTransitions(int64_t n_step) {
    return {.length = n_step + 1, .boundary = Boundary::kPad, .transitions = true};
  }
  static StartRule Of(const Sampler& sampler);

  bool operator==(const StartRule&) const = default;

  // Returns the most starts that one ring can have.
  int64_t MostStarts(int64_t capacity) const;
};

// Follows one environment's rows, and passes each start to `emit` once, as it becomes eligible.
class StartCursor {
 public:
  // Makes a new cursor continue from `step`, in an episode that began at `episode_start`.
  void StartAt(const StartRule& rule, int64_t step, int64_t episode_start) {
    const int64_t origin = rule.boundary == Boundary::kCross ? 0 : episode_start;
    next_ = origin + RoundUp(step - origin, rule.period);
  }

  // `flags` has a byte for each row from `first_step` on, which is zero unless the row is its episode's last.
  template <typename Emit>
  void FollowRows(const StartRule& rule, int64_t first_step, std::span<const uint8_t> flags, Emit emit) {
    for (int64_t row = 0; row < std::ssize(flags); ++row) {
      if (flags[row] != 0) EndEpisode(rule, first_step + row + 1, emit);
    }
    EmitBelow(rule, first_step + std::ssize(flags) - rule.length + 1, emit);
  }

  template <typename Emit>
  void EndEpisode(const StartRule& rule, int64_t end, Emit emit) {
    if (rule.boundary == Boundary::kCross) return;
    const int64_t least_rows = rule.boundary != Boundary::kPad ? rule.length : rule.transitions ? 2 : 1;
    EmitBelow(rule, end - least_rows + 1, emit);
    next_ = end;
  }

 private:
  template <typename Emit>
  void EmitBelow(const StartRule& rule, int64_t end, Emit emit) {
    for (; next_ < end; next_ += rule.period) emit(next_);
  }

  int64_t next_ = 0;
};

}  // namespace replayring
