#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "core/base/mutex.h"
#include "core/base/status.h"
#include "core/storage/ring_shape.h"

namespace replayring {

// The rows that a checkpoint has still to save. Appends wait rather than write over them. Not thread-safe.
class UnsavedRows {
 public:
  // The save is given up if it holds appends for this long without taking any rows. `gave_up` is then set.
  struct Patience {
    absl::Status Error() const {
      return FailedPrecondition("it held the writers for {:g} s while the disk took nothing, and so was given up",
                                ToSeconds(limit));
    }

    Clock::duration limit = std::chrono::seconds(30);
    std::shared_ptr<std::atomic<bool>> gave_up = std::make_shared<std::atomic<bool>>(false);
  };

  struct Range {
    int64_t begin;
    int64_t end;
  };

  UnsavedRows(const RingShape& shape, Patience patience)
      : ring_rows_(shape.rows), patience_(std::move(patience)), rings_(shape.num_envs) {}

  Range& operator[](int64_t env) { return rings_[env]; }
  bool gave_up() const { return *patience_.gave_up; }
  const Patience& patience() const { return patience_; }

  // Whether a ring's rows up to step `new_head` would take the position of an unsaved one.
  bool Blocks(int64_t env, int64_t new_head) const {
    const Range& range = rings_[env];
    return range.begin < range.end && new_head - ring_rows_ > range.begin && !gave_up();
  }

  void NoteProgress() {
    stalled_ = {};
    last_held_.reset();
  }

  // Call it while an append is held. A long gap between two calls counts for little, as the whole process may have been
  // paused.
  bool GiveUpIfStalled() {
    constexpr Clock::duration kLongestGap = std::chrono::seconds(1);
    const Clock::time_point now = Clock::now();
    stalled_ += std::min(now - std::exchange(last_held_, now).value_or(now), kLongestGap);
    return stalled_ >= patience_.limit && !patience_.gave_up->exchange(true);
  }

 private:
  const int64_t ring_rows_;
  const Patience patience_;
  std::vector<Range> rings_;
  Clock::duration stalled_ = {};
  std::optional<Clock::time_point> last_held_;
};

}  // namespace replayring
