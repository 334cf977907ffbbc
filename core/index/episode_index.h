// Which steps each ring holds, and where its episodes begin and end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/index/length_buckets.h"

namespace replayring {

// The step numbers of one ring. In order, its stored steps are: the rest of an episode whose beginning is gone,
// whole episodes, and the open episode. Any of the three may be missing.
struct RingExtent {
  int64_t oldest = 0;  // Steps [oldest, head) are stored.
  int64_t head = 0;
  int64_t remnant_end = 0;  // Steps [oldest, remnant_end) end an episode whose beginning is gone.
  int64_t open_start = 0;   // The open episode's first step, stored or not. Equal to `head` between episodes.

  int64_t stored_open_start() const { return std::max(open_start, oldest); }
  // The first step whose episode has lost none of the `history` rows before it. It never goes back.
  int64_t FirstWithHistory(int64_t history) const {
    return std::min(oldest + history, open_start < oldest ? head : std::max(remnant_end, oldest));
  }
  // The stored step whose number has these low bits.
  int64_t Widen(uint32_t low_bits) const { return oldest + (low_bits - static_cast<uint32_t>(oldest)); }
};

// Not thread-safe.
class EpisodeIndex {
 public:
  static absl::StatusOr<EpisodeIndex> Create(int64_t num_envs, int64_t capacity);
  // The most memory that it can take, which it does when every episode has two rows.
  static int64_t WorstCaseBytes(int64_t num_envs, int64_t capacity);

  // Adds `count` steps to the open episode, and forgets those that they overwrite.
  void Advance(int64_t env, int64_t count);
  // Ends the open episode just before step `end`, which is in (open_start, head].
  void EndEpisode(int64_t env, int64_t end);
  // Has a ring that is new go on from `step`, in an episode that began at `episode_start`.
  void StartAt(int64_t env, int64_t step, int64_t episode_start) { rings_[env] = {step, step, 0, episode_start}; }
  // Forgets all steps. Numbering and open episodes carry on.
  void Clear();

  std::span<const RingExtent> rings() const { return rings_; }
  // Episodes of one row are left out: only a slice of one row fits them, and that fits anywhere.
  const LengthBuckets& whole_episodes() const { return whole_; }
  int64_t steps() const { return steps_; }
  // The first step of a stored step's episode, whether that is still stored or not.
  int64_t EpisodeStart(int64_t env, int64_t step) const;
  // The most stored rows that one episode has.
  int64_t LongestEpisode() const;

 private:
  struct Entry {
    uint32_t start;  // The low bits, as in LengthBuckets.
    uint32_t length;
    int64_t slot;
  };

  EpisodeIndex(int64_t num_envs, int64_t capacity, LengthBuckets whole);
  void DropOverwritten(int64_t env, int64_t new_oldest);

  int64_t capacity_;
  int64_t steps_ = 0;
  std::vector<RingExtent> rings_;
  std::vector<std::deque<Entry>> entries_;  // Each ring's episodes in `whole_`, oldest first.
  // Where each ring's first entry starts, so that most appends need not look into its deque.
  std::vector<int64_t> first_entry_start_;
  std::vector<int64_t> remnant_start_;
  LengthBuckets whole_;
};

}  // namespace replayring
