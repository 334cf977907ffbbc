// Queries, and the batches that answer them.
#include <cmath>

#include "core/base/text.h"
#include "core/device/cuda/blocks.h"
#include "wire/array_codec.h"

namespace replayring {
namespace {

// Calls encode(name, array, its message) for each array of a batch.
template <typename Encode>
void EncodeBatchWith(const BatchData& batch, v1::Batch& message, Encode encode) {
  for (const auto& [name, array] : batch.fields) encode(name, array, *message.add_fields());
  for (const auto& [name, array] : batch.next) encode(name, array, *message.add_next());
  encode("", batch.flags, *message.mutable_flags());
  encode("", batch.envs, *message.mutable_envs());
  encode("", batch.starts, *message.mutable_starts());
  encode("", batch.probabilities, *message.mutable_probabilities());
  if (batch.rows.size() > 0) encode("", batch.rows, *message.mutable_rows());
  if (batch.discounts.size() > 0) encode("", batch.discounts, *message.mutable_discounts());
  message.set_met_final_reward(batch.met_final_reward);
  message.set_length(batch.length);
  message.set_table_id(batch.table_id);
  message.set_least_probability(batch.least_probability);
}

absl::StatusOr<Arrays> DecodeFieldArrays(const ArrayMessages& messages, const WholePayload& payload,
                                         const GpuPayload& on_gpu) {
  if (on_gpu.block == nullptr) return DecodeArrays(messages, payload);
  RR_ASSIGN_OR_RETURN(const Arrays placed,
                      DecodeArrays(messages, {Buffer(on_gpu.block, on_gpu.block->data()), on_gpu.size}));
  Arrays arrays;
  for (const auto& [name, array] : placed) arrays.Add(name, on_gpu.block->Adopt(array));
  return arrays;
}

absl::Status DecodeMetadata(const v1::Batch& message, const WholePayload& payload, const Query& query,
                            BatchData& batch) {
  const auto* draw = std::get_if<DrawRequest>(&query.slices);
  const int64_t size = message.envs().shape_size() == 1 ? message.envs().shape(0) : -1;
  const int64_t length = batch.length;
  if (size < (draw != nullptr ? draw->least() : query.batch_size()) || size > query.batch_size() || length < 1 ||
      length != query.length.value_or(length)) {
    return InvalidArgument("{} slices of length {}", size, length);
  }
  const Shape flags = query.transitions ? Shape{size, 0} : query.time_major ? Shape{length, size} : Shape{size, length};
  RR_ASSIGN_OR_RETURN(batch.flags, DecodeAligned("flags", message.flags(), payload, DType::kUInt8, flags));
  RR_ASSIGN_OR_RETURN(batch.envs, DecodeAligned("envs", message.envs(), payload, DType::kInt64, {size}));
  RR_ASSIGN_OR_RETURN(batch.starts, DecodeAligned("starts", message.starts(), payload, DType::kInt64, {size}));
  RR_ASSIGN_OR_RETURN(batch.probabilities,
                      DecodeAligned("probabilities", message.probabilities(), payload, DType::kFloat64, {size}));
  if (message.has_rows()) {
    RR_ASSIGN_OR_RETURN(batch.rows, DecodeAligned("rows", message.rows(), payload, DType::kInt32, {size}));
  }
  if (query.transitions) {
    RR_ASSIGN_OR_RETURN(batch.discounts,
                        DecodeAligned("discounts", message.discounts(), payload, DType::kFloat32, {size}));
  }
  return absl::OkStatus();
}

}  // namespace

void EncodeQuery(const Query& query, v1::Query& message) { EncodeMembers(query, message); }

absl::StatusOr<Query> DecodeQuery(const v1::Query& message) {
  if (message.slices_case() == v1::Query::SLICES_NOT_SET) {
    return InvalidArgument("a query needs either `draw` or `read`");
  }
  Query query;
  RR_RETURN_IF_ERROR(DecodeMembers(message, query));
  return query;
}

v1::WeighResponse EncodeAvailability(const Availability& availability) {
  v1::WeighResponse message;
  message.set_available(availability.available);
  message.set_total(availability.total);
  message.set_least_probability(availability.least_probability);
  message.set_num_envs(availability.num_envs);
  message.set_layout(availability.layout);
  message.set_from_queue(availability.from_queue);
  message.mutable_ages()->Add(availability.ages.begin(), availability.ages.end());
  message.set_held(availability.held);
  if (availability.credit) message.set_credit(*availability.credit);
  message.set_held_writers(availability.held_writers);
  message.set_writers(availability.writers);
  message.set_waiting(availability.waiting);
  message.set_deadlock(availability.deadlock);
  return message;
}

absl::StatusOr<Availability> DecodeAvailability(const v1::WeighResponse& message) {
  const auto finite = [](double value) { return std::isfinite(value); };
  if (!finite(message.available()) || message.available() < 0 || !std::ranges::all_of(message.ages(), finite) ||
      message.num_envs() < 1 || message.num_envs() > kMaxEnvs) {
    return DataLoss("the server sent a total of {} for {} environments", message.available(), message.num_envs());
  }
  if (message.total() > message.available()) {
    return FailedPrecondition("the server is too old to be a shard for this client; upgrade replayring there");
  }
  return Availability{.available = message.available(),
                      .total = message.total(),
                      .least_probability = message.least_probability(),
                      .num_envs = message.num_envs(),
                      .layout = message.layout(),
                      .from_queue = message.from_queue(),
                      .ages = {message.ages().begin(), message.ages().end()},
                      .held = message.held(),
                      .credit = message.has_credit() ? std::optional(message.credit()) : std::nullopt,
                      .held_writers = message.held_writers(),
                      .writers = message.writers(),
                      .waiting = message.waiting(),
                      .deadlock = message.deadlock()};
}

void EncodeBatch(const BatchData& batch, v1::Batch& message, Payload& payload) {
  EncodeBatchWith(batch, message, [&](const std::string& name, const Array& array, v1::Array& out) {
    EncodeArray(name, array, out, payload);
  });
}

absl::StatusOr<BatchData> DecodeBatch(const v1::Batch& message, const WholePayload& payload, const Query& query,
                                      const GpuPayload& on_gpu) {
  BatchData batch;
  batch.length = message.length();
  batch.time_major = query.time_major;
  batch.met_final_reward = query.transitions && message.met_final_reward();
  batch.table_id = message.table_id();
  batch.least_probability = message.least_probability();
  RR_ASSIGN_OR_RETURN(batch.fields, DecodeFieldArrays(message.fields(), payload, on_gpu));
  RR_ASSIGN_OR_RETURN(batch.next, DecodeFieldArrays(message.next(), payload, on_gpu));
  batch.on_gpu = on_gpu.block;
  if (const absl::Status status = DecodeMetadata(message, payload, query, batch); !status.ok()) {
    return DataLoss("the server sent another batch than was asked for: {}", Message(status));
  }
  for (const Field& expected : query.expected) {
    const Array* array = batch.fields.Find(expected.name);
    if (array == nullptr || array->dtype() != expected.dtype || array->shape() != expected.shape) {
      return DataLoss("the server sent field {} in another form than was asked for", Quote(expected.name));
    }
  }
  return batch;
}

void EncodeSharedBatch(const BatchData& batch, const std::byte* slot, v1::ShmResponse& message) {
  const auto encode = [slot](const std::string& name, const Array& array, v1::Array& out) {
    DescribeArray(name, array, out);
    out.set_offset(array.bytes() - (array.gpu() ? GpuBlock::Of(array)->data() : slot));
  };
  RR_CHECK(batch.shorthand);
  EncodeBatchWith(batch, *message.mutable_batch(), encode);
  if (batch.shorthand->summaries.size() > 0) encode("", batch.shorthand->summaries, *message.mutable_summaries());
  message.set_probability(batch.shorthand->probability);
}

absl::StatusOr<BatchData> DecodeSharedBatch(const v1::ShmResponse& message, const WholePayload& slot,
                                            const Query& query, const GpuPayload& on_gpu) {
  RR_ASSIGN_OR_RETURN(BatchData batch, DecodeBatch(message.batch(), slot, query, on_gpu));
  Array summaries;
  if (message.has_summaries() && !query.time_major && !query.transitions) {
    RR_ASSIGN_OR_RETURN(summaries,
                        DecodeAligned("summaries", message.summaries(), slot, DType::kUInt8, batch.envs.shape()));
  }
  batch.shorthand = {message.probability(), std::move(summaries)};
  return batch;
}

}  // namespace replayring
