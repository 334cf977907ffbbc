#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/mutex.h"
#include "core/batch/batch_data.h"
#include "core/memory/buffer_pool.h"
#include "core/request/query.h"
#include "replayring/batch.h"
#include "replayring/v1/replay.pb.h"
#include "wire/message_stream.h"

namespace replayring {

// A batch that shards fill side by side. Each slice goes from gRPC's buffers straight to its place.
class MergedBatch {
 public:
  // What one answer fills.
  struct Part {
    size_t shard;
    std::vector<int64_t> places;
  };

  MergedBatch(const Query& query, int64_t size, int64_t envs_per_shard, BufferPool& pool)
      : query_(query), size_(size), envs_per_shard_(envs_per_shard), pool_(pool) {}

  // Thread-safe for parts with different places. A later part may take the places of an earlier one. The
  // probabilities are those within the shard.
  absl::Status Receive(const Part& part, const v1::StreamSampleResponse& response, Payload first, MessageStream& rest);
  // Fills the places from `place` on with the slices of another such batch.
  absl::Status Copy(const BatchData& from, int64_t place);
  // Once every place is filled.
  BatchData Take() && { return std::move(batch_); }

 private:
  // Notes what a part says of the whole batch. The memory is made when the first part shows the arrays.
  absl::Status Admit(const BatchData& part);
  void Identify(const Part& part, uint64_t table_id);

  const Query& query_;
  const int64_t size_;
  const int64_t envs_per_shard_;
  BufferPool& pool_;
  Mutex mutex_;
  bool allocated_ ABSL_GUARDED_BY(mutex_) = false;
  BatchData batch_;
};

}  // namespace replayring
