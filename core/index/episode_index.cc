#include "core/index/episode_index.h"

#include <utility>

namespace replayring {

EpisodeIndex::EpisodeIndex(int64_t num_envs, int64_t capacity, Arena& arena)
    : capacity_(capacity), ends_(num_envs, capacity, arena, Arena::Region::kHugePages), whole_(capacity, arena) {
  arena.Reserve(rings_, num_envs);
  arena.Reserve(remnant_starts_, num_envs);
}

// Each whole episode that loses its first row becomes the remnant, and a remnant that loses its last row is gone.
void EpisodeIndex::DropEpisodesBelow(int64_t env, int64_t new_oldest) {
  RingExtent& ring = rings_[env];
  if (ring.remnant_end > ring.oldest) ends_.Flip(env, ring.remnant_end - 1);
  for (int64_t start = std::max(ring.remnant_end, ring.oldest); start < std::min(new_oldest, ring.open_start);) {
    remnant_starts_[env] = start;
    ring.remnant_end = ends_.FindSet(env, start, ring.open_start) + 1;
    whole_.Add(ring.remnant_end - start, -1);
    if (ring.remnant_end <= new_oldest) ends_.Flip(env, ring.remnant_end - 1);
    start = ring.remnant_end;
  }
}

void EpisodeIndex::EndEpisode(int64_t env, int64_t end) {
  RingExtent& ring = rings_[env];
  const int64_t start = std::exchange(ring.open_start, end);
  if (end > ring.oldest) ends_.Flip(env, end - 1);
  if (start >= ring.oldest) return whole_.Add(end - start, 1);
  remnant_starts_[env] = start;
  ring.remnant_end = end;
}

void EpisodeIndex::Clear() {
  for (int64_t env = 0; env < used_envs_; ++env) {
    RingExtent& ring = rings_[env];
    ends_.ForEachWord(env, ring.oldest, ring.head, [](uint64_t& word, uint64_t /*mask*/) { word = 0; });
    ring.oldest = ring.head;
  }
  whole_.Clear();
  steps_ = fullest_ = used_envs_ = 0;
}

int64_t EpisodeIndex::OldestEpisodeStart(int64_t env) const {
  const RingExtent& ring = rings_[env];
  return ring.remnant_end > ring.oldest ? remnant_starts_[env] : std::min(ring.open_start, ring.oldest);
}

int64_t EpisodeIndex::LongestEpisode() const {
  int64_t longest = whole_.Longest();
  for (const RingExtent& ring : rings_.first(used_envs_)) {
    longest = std::max({longest, ring.remnant_end - ring.oldest, ring.head - std::max(ring.open_start, ring.oldest)});
  }
  return longest;
}

}  // namespace replayring
