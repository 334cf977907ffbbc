#include "core/index/episode_index.h"

#include <limits>

#include "core/base/status.h"

namespace replayring {
namespace {

constexpr int64_t kNoEntry = std::numeric_limits<int64_t>::max();

}  // namespace

absl::StatusOr<EpisodeIndex> EpisodeIndex::Create(int64_t num_envs, int64_t capacity) {
  RR_ASSIGN_OR_RETURN(LengthBuckets whole, LengthBuckets::Create(capacity));
  return EpisodeIndex(num_envs, capacity, std::move(whole));
}

EpisodeIndex::EpisodeIndex(int64_t num_envs, int64_t capacity, LengthBuckets whole)
    : capacity_(capacity),
      rings_(num_envs),
      entries_(num_envs),
      first_entry_start_(num_envs, kNoEntry),
      remnant_start_(num_envs),
      whole_(std::move(whole)) {}

int64_t EpisodeIndex::WorstCaseBytes(int64_t num_envs, int64_t capacity) {
  constexpr int64_t kEmptyRingBytes = 768;            // Mostly the deque's first block.
  constexpr int64_t kEntryBytes = sizeof(Entry) + 1;  // With its share of the deque's bookkeeping.
  return num_envs * (kEmptyRingBytes + capacity / 2 * kEntryBytes) + LengthBuckets::WorstCaseBytes(num_envs, capacity);
}

void EpisodeIndex::Advance(int64_t env, int64_t count) {
  RingExtent& ring = rings_[env];
  const int64_t new_oldest = std::max(ring.oldest, ring.head + count - capacity_);
  if (first_entry_start_[env] < new_oldest) DropOverwritten(env, new_oldest);
  steps_ += count - (new_oldest - ring.oldest);
  ring.oldest = new_oldest;
  ring.head += count;
}

// Runs before the ring's `oldest` moves, so that every entry can still be widened.
void EpisodeIndex::DropOverwritten(int64_t env, int64_t new_oldest) {
  RingExtent& ring = rings_[env];
  std::deque<Entry>& entries = entries_[env];
  while (first_entry_start_[env] < new_oldest) {
    const Entry gone = entries.front();
    remnant_start_[env] = first_entry_start_[env];
    ring.remnant_end = first_entry_start_[env] + gone.length;
    entries.pop_front();
    first_entry_start_[env] = entries.empty() ? kNoEntry : ring.Widen(entries.front().start);

    if (const auto moved = whole_.Remove(gone.length, gone.slot)) {
      const RingExtent& other = rings_[moved->env];
      std::ranges::lower_bound(entries_[moved->env], other.Widen(moved->start), {}, [&](const Entry& entry) {
        return other.Widen(entry.start);
      })->slot = gone.slot;
    }
  }
}

void EpisodeIndex::EndEpisode(int64_t env, int64_t end) {
  RingExtent& ring = rings_[env];
  const int64_t start = std::exchange(ring.open_start, end);
  if (start < ring.oldest) {
    remnant_start_[env] = start;
    ring.remnant_end = end;
  } else if (const int64_t length = end - start; length > 1) {
    const auto low_bits = static_cast<uint32_t>(start);
    const int64_t slot = whole_.Add(length, {static_cast<uint32_t>(env), low_bits});
    entries_[env].push_back({low_bits, static_cast<uint32_t>(length), slot});
    first_entry_start_[env] = std::min(first_entry_start_[env], start);
  }
}

void EpisodeIndex::Clear() {
  for (RingExtent& ring : rings_) ring.oldest = ring.head;
  for (auto& entries : entries_) entries.clear();
  std::ranges::fill(first_entry_start_, kNoEntry);
  whole_.Clear();
  steps_ = 0;
}

int64_t EpisodeIndex::EpisodeStart(int64_t env, int64_t step) const {
  const RingExtent& ring = rings_[env];
  if (step >= ring.open_start) return ring.open_start;
  if (step < ring.remnant_end) return remnant_start_[env];
  const auto start_of = [&](const Entry& entry) { return ring.Widen(entry.start); };
  const auto after = std::ranges::upper_bound(entries_[env], step, {}, start_of);
  if (after == entries_[env].begin()) return step;  // An episode of one row has no entry.
  const Entry& entry = *std::prev(after);
  return step < start_of(entry) + entry.length ? start_of(entry) : step;
}

int64_t EpisodeIndex::LongestEpisode() const {
  int64_t longest = whole_.buckets().empty() ? std::min<int64_t>(steps_, 1) : whole_.buckets().begin()->first;
  for (const RingExtent& ring : rings_) {
    longest = std::max({longest, ring.remnant_end - ring.oldest, ring.head - ring.stored_open_start()});
  }
  return longest;
}

}  // namespace replayring
