// Batches from several shards.
#pragma once

#include "client/shards/shard_set.h"
#include "client/shards/timed_out_draws.h"

namespace replayring {

// Asks each shard how much it has, gives each slice of the batch to a shard in proportion, and fetches them. A queue's
// batch is made of the slices that have waited longest.
absl::StatusOr<BatchData> DrawFromShards(ShardSet& shards, const Query& query, TimedOutDraws& timed_out,
                                         BufferPool& pool, Wait& wait);

absl::StatusOr<BatchData> ReadFromShards(ShardSet& shards, const Query& query, int64_t envs_per_shard, BufferPool& pool,
                                         Wait& wait);

}  // namespace replayring
