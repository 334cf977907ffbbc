// Batches from several shards.
#pragma once

#include "client/shards/queue_draw.h"
#include "client/shards/shard_set.h"

namespace replayring {

// Asks each shard for its mass, gives each slice of the batch to a shard in proportion, and fetches them. A queue's
// batch is made of the slices that have waited longest.
absl::StatusOr<BatchData> DrawFromShards(ShardSet& shards, const Query& query, Leftovers& leftovers, BufferPool& pool,
                                         Wait& wait);

absl::StatusOr<BatchData> ReadFromShards(ShardSet& shards, const Query& query, int64_t envs_per_shard, BufferPool& pool,
                                         Wait& wait);

}  // namespace replayring
