// Batches from a queue that is spread over shards.
#pragma once

#include <optional>

#include "client/shards/weighing.h"

namespace replayring {

// Takes the slices that have waited longest on any shard, which one server would have at the front of its queue.
// Another learner may empty a shard at the last moment. If too few slices are left, this puts back those that it got,
// and returns nothing.
absl::StatusOr<std::optional<BatchData>> TakeFromQueues(ShardSet& shards, const Weighing& weighing, const Query& query,
                                                        BufferPool& pool, Wait& wait);

}  // namespace replayring
