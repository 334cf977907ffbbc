// Which steps each ring holds, and where its episodes begin and end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/index/length_counts.h"
#include "core/index/ring_bits.h"

namespace replayring {

// The step numbers of one ring. In order, its stored steps are: the remnant of an episode whose beginning is gone,
// whole episodes, and the open episode. Any of the three may be missing.
struct RingExtent {
  int64_t oldest = 0;  // Steps [oldest, head) are stored.
  int64_t head = 0;
  int64_t remnant_end = 0;  // Steps [oldest, remnant_end) are the remnant.
  int64_t open_start = 0;   // The open episode's first step, stored or not. It equals `head` between episodes.

  bool has_open_episode() const { return open_start < head; }
  // The first step whose episode has lost none of the `history` rows before it. It never goes back.
  int64_t FirstWithHistory(int64_t history) const {
    return std::min(oldest + history, open_start < oldest ? head : std::max(remnant_end, oldest));
  }
};

// None of its methods allocates. Not thread-safe.
class EpisodeIndex {
 public:
  EpisodeIndex(int64_t num_envs, int64_t capacity, Arena& arena);

  // Adds `count` steps to the open episode, and forgets those that they overwrite.
  void Advance(int64_t env, int64_t count) {
    RingExtent& ring = rings_[env];
    const int64_t new_oldest = std::max(ring.oldest, ring.head + count - capacity_);
    if (new_oldest >= ring.remnant_end && ring.oldest < std::min(new_oldest, ring.open_start)) {
      DropEpisodesBelow(env, new_oldest);
    }
    const int64_t grown = count - (new_oldest - ring.oldest);
    ring.oldest = new_oldest;
    ring.head += count;
    if (grown == 0) return;  // Writers of full rings then don't take the totals' cache line from each other.
    steps_ += grown;
    fullest_ = std::max(fullest_, ring.head - ring.oldest);
    used_envs_ = std::max(used_envs_, env + 1);
  }
  // Ends the open episode just before step `end`, which is in (open_start, head].
  void EndEpisode(int64_t env, int64_t end);
  // Has a ring that is new go on from `step`, in an episode that began at `episode_start`.
  void StartAt(int64_t env, int64_t step, int64_t episode_start) { rings_[env] = {step, step, 0, episode_start}; }
  // Forgets all steps. Numbering and open episodes carry on.
  void Clear();

  std::span<const RingExtent> rings() const { return rings_; }
  // A stored step's bit is set if it is its episode's last.
  const RingBits& ends() const { return ends_; }
  const LengthCounts& whole_episodes() const { return whole_; }
  int64_t steps() const { return steps_; }
  // The most steps that one ring holds.
  int64_t fullest() const { return fullest_; }
  // The rings from this one on are empty.
  int64_t used_envs() const { return used_envs_; }
  // Where the episode of a ring's oldest step began, whether that step is still stored or not.
  int64_t OldestEpisodeStart(int64_t env) const;
  // The most stored rows that one episode has. It looks at every ring.
  int64_t LongestEpisode() const;

 private:
  void DropEpisodesBelow(int64_t env, int64_t new_oldest);

  const int64_t capacity_;
  std::span<RingExtent> rings_;
  std::span<int64_t> remnant_starts_;
  RingBits ends_;
  LengthCounts whole_;
  int64_t steps_ = 0;
  int64_t fullest_ = 0;
  int64_t used_envs_ = 0;
};

}  // namespace replayring
