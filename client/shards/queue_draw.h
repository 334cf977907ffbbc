// Batches from a queue that is spread over shards.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "client/shards/weighing.h"

namespace replayring {

// Slices that shards have handed out, in their order.
struct TakenSlices {
  struct Piece {
    BatchData batch;
    int64_t used = 0;  // How many of its first slices a caller has had.
  };

  int64_t size() const;

  std::deque<Piece> pieces;
};

// A batch may come from several shards, and another learner may empty one of them at the last moment. If the request
// then times out, the slices that it has taken wait here for the client's next request of that kind. Thread-safe.
class Leftovers {
 public:
  // Empty unless such a request has timed out, with or without any slices.
  std::optional<TakenSlices> Take(const Query& query);
  void Put(const Query& query, TakenSlices slices);
  void Forget(std::string_view table);

 private:
  Mutex mutex_;
  // By the table, and then by what the request asked of each slice.
  std::map<std::string, std::map<std::string, TakenSlices>, std::less<>> kept_ ABSL_GUARDED_BY(mutex_);
};

// Adds to `taken` the slices that have waited longest on any shard, which one server would have at the front of its
// queue. If they are then enough, it takes the batch out of `taken`.
absl::StatusOr<std::optional<BatchData>> TakeFromQueues(ShardSet& shards, const Weighing& weighing, const Query& query,
                                                        TakenSlices& taken, BufferPool& pool, Wait& wait);

}  // namespace replayring
