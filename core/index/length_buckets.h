// Whole, finished episodes, grouped by length so that their starts can be counted and ranked for any slice length.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "core/os/pages.h"

namespace replayring {

// An episode of n rows holds n - L + 1 starts of slices of length L. So the episodes of L rows or more hold
// rows - (L - 1) * episodes of them, and a Fenwick tree of those two sums over the lengths answers for every L.
// Starts are ranked from the longest bucket to the shortest. Not thread-safe.
class LengthBuckets {
 public:
  struct Episode {
    uint32_t env;
    uint32_t start;  // The low bits of its first step's number.
  };
  // A deque gives memory back as it shrinks, and never copies itself as it grows.
  using Bucket = std::deque<Episode>;
  using Buckets = std::map<int64_t, Bucket, std::greater<>>;

  struct Place {
    const Bucket* bucket;
    int64_t length;
    int64_t rank;  // Among the starts of the bucket.
  };

  static absl::StatusOr<LengthBuckets> Create(int64_t max_length);
  // The most memory that it can take for a table of these dimensions.
  static int64_t WorstCaseBytes(int64_t num_envs, int64_t capacity);

  // Returns the episode's slot in its bucket.
  int64_t Add(int64_t length, Episode episode);
  // Returns the episode that was moved into the freed slot, if any.
  std::optional<Episode> Remove(int64_t length, int64_t slot);
  void Clear();

  // Longest first. None is empty.
  const Buckets& buckets() const { return buckets_; }
  int64_t CountStarts(int64_t slice_length) const;
  // Finds the bucket of the start with the given rank, which must be below CountStarts(slice_length).
  Place Locate(int64_t slice_length, int64_t rank) const;

 private:
  struct Sums {
    int64_t episodes;
    int64_t rows;
    int64_t Starts(int64_t slice_length) const { return rows - (slice_length - 1) * episodes; }
  };

  LengthBuckets(int64_t max_length, Buffer tree) : max_length_(max_length), tree_(std::move(tree)) {}

  // The tree's nodes count from 1, and from the longest length.
  int64_t NodeOf(int64_t length) const { return max_length_ - length + 1; }
  Sums* nodes() const { return reinterpret_cast<Sums*>(tree_.get()); }
  void Adjust(int64_t length, int64_t episodes);

  int64_t max_length_;
  Buffer tree_;  // Only the pages around lengths that occur are ever touched.
  Buckets buckets_;
};

}  // namespace replayring
