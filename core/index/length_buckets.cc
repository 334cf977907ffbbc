#include "core/index/length_buckets.h"

#include <bit>
#include <cmath>

#include "core/base/status.h"

namespace replayring {

absl::StatusOr<LengthBuckets> LengthBuckets::Create(int64_t max_length) {
  RR_ASSIGN_OR_RETURN(Buffer tree, MapPages((max_length + 1) * int64_t{sizeof(Sums)}, /*huge=*/false));
  return LengthBuckets(max_length, std::move(tree));
}

int64_t LengthBuckets::WorstCaseBytes(int64_t num_envs, int64_t capacity) {
  constexpr int64_t kEmptyBucketBytes = 768;              // A map node, and a deque's first block.
  constexpr int64_t kEpisodeBytes = sizeof(Episode) + 1;  // With its share of the deque's bookkeeping.
  const int64_t steps = num_envs * capacity;
  // Episodes of n different lengths have at least n * n / 2 rows.
  const int64_t lengths = std::min(capacity, static_cast<int64_t>(std::sqrt(2.0 * static_cast<double>(steps))));
  return (capacity + 1) * int64_t{sizeof(Sums)} + lengths * kEmptyBucketBytes + steps / 2 * kEpisodeBytes;
}

int64_t LengthBuckets::Add(int64_t length, Episode episode) {
  Bucket& bucket = buckets_[length];
  bucket.push_back(episode);
  Adjust(length, 1);
  return std::ssize(bucket) - 1;
}

std::optional<LengthBuckets::Episode> LengthBuckets::Remove(int64_t length, int64_t slot) {
  const auto entry = buckets_.find(length);
  Bucket& bucket = entry->second;
  std::optional<Episode> moved;
  if (slot + 1 < std::ssize(bucket)) moved = bucket[slot] = bucket.back();
  bucket.pop_back();
  if (bucket.empty()) buckets_.erase(entry);
  Adjust(length, -1);
  return moved;
}

void LengthBuckets::Clear() {
  for (const auto& [length, bucket] : buckets_) Adjust(length, -std::ssize(bucket));
  buckets_.clear();
}

void LengthBuckets::Adjust(int64_t length, int64_t episodes) {
  for (int64_t node = NodeOf(length); node <= max_length_; node += node & -node) {
    nodes()[node].episodes += episodes;
    nodes()[node].rows += episodes * length;
  }
}

int64_t LengthBuckets::CountStarts(int64_t slice_length) const {
  int64_t starts = 0;
  for (int64_t node = NodeOf(slice_length); node > 0; node -= node & -node)
    starts += nodes()[node].Starts(slice_length);
  return starts;
}

LengthBuckets::Place LengthBuckets::Locate(int64_t slice_length, int64_t rank) const {
  // Nodes beyond this one also cover episodes that are too short, for which the formula goes negative.
  const int64_t last = NodeOf(slice_length);
  int64_t node = 0;
  for (auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(last))); step > 0; step /= 2) {
    if (node + step > last) continue;
    if (const int64_t starts = nodes()[node + step].Starts(slice_length); starts <= rank) {
      node += step;
      rank -= starts;
    }
  }
  const int64_t length = max_length_ - node;
  return {&buckets_.at(length), length, rank};
}

}  // namespace replayring
