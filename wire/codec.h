// Converts between core's types and the service's messages. Decoding checks everything that it reads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/batch/batch_data.h"
#include "core/request/query.h"
#include "core/request/settings.h"
#include "core/request/stats.h"
#include "core/request/steps.h"
#include "core/request/update.h"
#include "core/request/weights.h"
#include "replayring/table.h"
#include "replayring/v1/replay.pb.h"
#include "replayring/v1/shm.pb.h"
#include "wire/message_stream.h"

namespace replayring {

using ArrayMessages = google::protobuf::RepeatedPtrField<v1::Array>;

// Encoding describes the arrays, which must be contiguous and own their memory, and adds their bytes to `payload`.
// Decoded arrays share the memory of `payload`.
void EncodeArrays(const Arrays& arrays, ArrayMessages& messages, Payload& payload);
absl::StatusOr<Arrays> DecodeArrays(const ArrayMessages& messages, const WholePayload& payload);

void EncodeSteps(const Steps& steps, v1::AppendRequest& message, Payload& payload);
// Fills in the defaults of `message`, which the result refers to.
absl::StatusOr<Steps> DecodeSteps(v1::AppendRequest& message, const WholePayload& payload);

// Copies the arrays, because gRPC may read a payload after its call has given up. The sender is left out.
absl::Status EncodeUpdate(const SliceUpdate& update, Allocator allocate, v1::UpdateRequest& message, Payload& payload);
// The result refers to `payload`.
absl::StatusOr<SliceUpdate> DecodeUpdate(const v1::UpdateRequest& message, const WholePayload& payload);

// `message` must be empty.
void EncodeQuery(const Query& query, v1::Query& message);
// The result refers to `message`.
absl::StatusOr<Query> DecodeQuery(const v1::Query& message);

// Holds the fields of a batch from a GPU table. The batch's metadata stays in the ordinary payload.
struct GpuPayload {
  std::shared_ptr<GpuBlock> block;
  int64_t size = 0;
};

// The pieces of `payload` that batch.on_gpu owns are still on the GPU.
void EncodeBatch(const BatchData& batch, v1::Batch& message, Payload& payload);
// Also checks that the batch has the shape that `query` asked for.
absl::StatusOr<BatchData> DecodeBatch(const v1::Batch& message, const WholePayload& payload, const Query& query,
                                      const GpuPayload& on_gpu = {});

// These two are for a batch that lies in the shared memory at `slot`, in the short form of BatchData::Shorthand.
void EncodeSharedBatch(const BatchData& batch, const std::byte* slot, v1::ShmResponse& message);
absl::StatusOr<BatchData> DecodeSharedBatch(const v1::ShmResponse& message, const WholePayload& slot,
                                            const Query& query, const GpuPayload& on_gpu = {});

v1::WeighResponse EncodeAvailability(const Availability& availability);
absl::StatusOr<Availability> DecodeAvailability(const v1::WeighResponse& message);

void EncodeStats(const ServerStats& stats, v1::GetStatsResponse& message);

}  // namespace replayring
