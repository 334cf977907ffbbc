#include "proto/codec.h"

#include <algorithm>

#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

// The enums of the service are core's, after a first value for "unspecified".
static_assert(v1::D_TYPE_BOOL == static_cast<int>(DType::kBool) + 1 && v1::DType_MAX == kNumDTypes);
static_assert(v1::BOUNDARY_PAD == static_cast<int>(Boundary::kPad) + 1);

// For v1::Field and v1::Array, which begin alike.
template <typename Message>
void EncodeField(const std::string& name, DType dtype, const Shape& shape, Message& message) {
  message.set_name(name);
  message.set_dtype(static_cast<v1::DType>(static_cast<int>(dtype) + 1));
  message.mutable_shape()->Add(shape.begin(), shape.end());
}

template <typename Message>
absl::StatusOr<Field> DecodeField(const Message& message) {
  if (message.dtype() == v1::D_TYPE_UNSPECIFIED || !v1::DType_IsValid(message.dtype())) {
    return InvalidArgument("{} has no dtype, or an unknown one", Quote(message.name()));
  }
  Field field{
      message.name(), static_cast<DType>(message.dtype() - 1), {message.shape().begin(), message.shape().end()}};
  if (std::ranges::any_of(field.shape, [](int64_t dim) { return dim < 0; })) {
    return InvalidArgument("{} has a negative size: {}", Quote(field.name), FormatType(field.dtype, field.shape));
  }
  return field;
}

void EncodeFields(const std::vector<Field>& fields, google::protobuf::RepeatedPtrField<v1::Field>& messages) {
  for (const Field& field : fields) EncodeField(field.name, field.dtype, field.shape, *messages.Add());
}

absl::StatusOr<std::vector<Field>> DecodeFields(const google::protobuf::RepeatedPtrField<v1::Field>& messages) {
  std::vector<Field> fields(messages.size());
  for (int i = 0; i < messages.size(); ++i) {
    RR_ASSIGN_OR_RETURN(fields[i], DecodeField(messages[i]));
  }
  return fields;
}

void EncodeArray(const std::string& name, const Array& array, v1::Array& message, Payload& payload) {
  RR_CHECK(array.size() == 0 || (array.contiguous() && array.owner() != nullptr));
  EncodeField(name, array.dtype(), array.shape(), message);
  payload.Align();
  message.set_offset(payload.size());
  payload.Add({std::span(array.bytes(), array.size_bytes()), array.owner()});
}

absl::StatusOr<Array> DecodeArray(const v1::Array& message, const WholePayload& payload) {
  RR_ASSIGN_OR_RETURN(Field field, DecodeField(message));
  const int64_t bytes = SizeProduct(DTypeSize(field.dtype), field.shape);
  if (message.offset() < 0 || message.offset() > payload.size - bytes) {
    return InvalidArgument("array {}: {} at offset {} does not lie within the payload of {} bytes", Quote(field.name),
                           FormatType(field.dtype, field.shape), message.offset(), payload.size);
  }
  return Array(payload.buffer.get() + message.offset(), field.dtype, std::move(field.shape), {}, payload.buffer);
}

absl::StatusOr<Array> DecodeMetadata(const v1::Array& message, const WholePayload& payload, DType dtype,
                                     const Shape& shape) {
  RR_ASSIGN_OR_RETURN(Array array, DecodeArray(message, payload));
  if (array.dtype() != dtype || array.shape() != shape || message.offset() % DTypeSize(dtype) != 0) {
    return DataLoss("the server sent batch metadata of {} for {}", FormatType(array), FormatType(dtype, shape));
  }
  return array;
}

// Calls encode(name, array, its message) for each array of a batch.
template <typename Encode>
void EncodeBatchWith(const BatchData& batch, v1::Batch& message, Encode encode) {
  for (const auto& [name, array] : batch.fields) encode(name, array, *message.add_fields());
  encode("", batch.flags, *message.mutable_flags());
  encode("", batch.envs, *message.mutable_envs());
  encode("", batch.starts, *message.mutable_starts());
  encode("", batch.probabilities, *message.mutable_probabilities());
}

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& values) {
  return {values.data(), static_cast<size_t>(values.size())};
}

}  // namespace

void EncodeTable(const Table& table, v1::Table& message) {
  message.set_name(table.name);
  EncodeFields(table.fields, *message.mutable_fields());
  message.set_num_envs(table.num_envs);
  message.set_capacity(table.capacity);
  message.set_device(table.device);
  message.set_min_steps(table.min_steps);
}

absl::StatusOr<Table> DecodeTable(const v1::Table& message) {
  RR_ASSIGN_OR_RETURN(std::vector<Field> fields, DecodeFields(message.fields()));
  Table table{.name = message.name(),
              .fields = std::move(fields),
              .num_envs = message.num_envs(),
              .capacity = message.capacity(),
              .min_steps = message.min_steps()};
  if (!message.device().empty()) table.device = message.device();
  RR_RETURN_IF_ERROR(table.Validate());
  return table;
}

void EncodeArrays(const Arrays& arrays, ArrayMessages& messages, Payload& payload) {
  for (const auto& [name, array] : arrays) EncodeArray(name, array, *messages.Add(), payload);
}

absl::StatusOr<Arrays> DecodeArrays(const ArrayMessages& messages, const WholePayload& payload) {
  if (messages.size() > kMaxWeightArrays) {
    return InvalidArgument("a message has at most {} arrays, got {}", kMaxWeightArrays, messages.size());
  }
  Arrays arrays;
  arrays.reserve(messages.size());
  for (const v1::Array& message : messages) {
    RR_ASSIGN_OR_RETURN(Array array, DecodeArray(message, payload));
    arrays.Add(message.name(), std::move(array));
  }
  return arrays;
}

void EncodeSteps(const Steps& steps, v1::AppendRequest& message, Payload& payload) {
  message.mutable_envs()->Add(steps.envs.begin(), steps.envs.end());
  if (steps.rows() != std::ssize(steps.envs))
    message.mutable_lengths()->Add(steps.lengths.begin(), steps.lengths.end());
  EncodeArrays(steps.fields, *message.mutable_fields(), payload);
  EncodeArray("", steps.flags, *message.mutable_flags(), payload);
}

absl::StatusOr<Steps> DecodeSteps(v1::AppendRequest& message, const WholePayload& payload) {
  if (message.lengths().empty()) {
    for (int run = 0; run < message.envs_size(); ++run) message.add_lengths(1);
  }
  Steps steps{SpanOf(message.envs()), SpanOf(message.lengths()), {}, {}};
  RR_ASSIGN_OR_RETURN(steps.fields, DecodeArrays(message.fields(), payload));
  if (message.has_flags()) {
    RR_ASSIGN_OR_RETURN(steps.flags, DecodeArray(message.flags(), payload));
    return steps;
  }
  int64_t rows = 0;
  for (const int32_t length : steps.lengths) rows += std::max(length, 0);
  if (rows > payload.size) return InvalidArgument("a payload of {} bytes cannot hold {} rows", payload.size, rows);
  const auto zeros = std::make_shared<std::vector<uint8_t>>(rows);
  steps.flags = Array(zeros->data(), DType::kUInt8, {rows}, {}, zeros);
  return steps;
}

void EncodeQuery(const Query& query, v1::Query& message) {
  message.set_table(query.table);
  if (const auto* draw = std::get_if<UniformDraw>(&query.slices)) {
    v1::Draw& out = *message.mutable_draw();
    out.set_batch_size(draw->batch_size);
    out.set_boundary(static_cast<v1::Boundary>(static_cast<int>(draw->boundary) + 1));
    if (draw->seed) out.set_seed(*draw->seed);
    out.set_batch_index(draw->batch_index);
  } else {
    const auto& named = std::get<NamedSlices>(query.slices);
    message.mutable_read()->mutable_envs()->Add(named.envs.begin(), named.envs.end());
    message.mutable_read()->mutable_starts()->Add(named.starts.begin(), named.starts.end());
  }
  message.set_length(query.length);
  for (const std::string& field : query.fields) message.add_fields(field);
  message.set_time_major(query.time_major);
  EncodeFields(query.expected, *message.mutable_expected());
}

absl::StatusOr<Query> DecodeQuery(const v1::Query& message) {
  Query query{.table = message.table(),
              .slices = NamedSlices{SpanOf(message.read().envs()), SpanOf(message.read().starts())},
              .length = message.length() != 0 ? message.length() : 1,
              .fields = {message.fields().begin(), message.fields().end()},
              .time_major = message.time_major()};
  RR_ASSIGN_OR_RETURN(query.expected, DecodeFields(message.expected()));
  if (message.has_read()) return query;
  if (!message.has_draw()) return InvalidArgument("a query needs either `draw` or `read`");

  const v1::Draw& draw = message.draw();
  if (!v1::Boundary_IsValid(draw.boundary())) return InvalidArgument("unknown boundary {}", int{draw.boundary()});
  query.slices = UniformDraw{.batch_size = draw.batch_size(),
                             .boundary = static_cast<Boundary>(std::max(draw.boundary() - 1, 0)),
                             .seed = draw.has_seed() ? std::optional(draw.seed()) : std::nullopt,
                             .batch_index = draw.batch_index()};
  return query;
}

void EncodeBatch(const BatchData& batch, v1::Batch& message, Payload& payload) {
  EncodeBatchWith(batch, message, [&](const std::string& name, const Array& array, v1::Array& out) {
    EncodeArray(name, array, out, payload);
  });
}

absl::StatusOr<BatchData> DecodeBatch(const v1::Batch& message, const WholePayload& payload, const Query& query) {
  const Shape per_slice = {query.batch_size()};
  BatchData batch;
  batch.time_major = query.time_major;
  RR_ASSIGN_OR_RETURN(batch.fields, DecodeArrays(message.fields(), payload));
  RR_ASSIGN_OR_RETURN(batch.flags, DecodeMetadata(message.flags(), payload, DType::kUInt8, query.leading_shape()));
  RR_ASSIGN_OR_RETURN(batch.envs, DecodeMetadata(message.envs(), payload, DType::kInt64, per_slice));
  RR_ASSIGN_OR_RETURN(batch.starts, DecodeMetadata(message.starts(), payload, DType::kInt64, per_slice));
  RR_ASSIGN_OR_RETURN(batch.probabilities,
                      DecodeMetadata(message.probabilities(), payload, DType::kFloat64, per_slice));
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
    EncodeField(name, array.dtype(), array.shape(), out);
    out.set_offset(array.bytes() - slot);
  };
  RR_CHECK(batch.shorthand);
  EncodeBatchWith(batch, *message.mutable_batch(), encode);
  encode("", batch.shorthand->summaries, *message.mutable_summaries());
  message.set_probability(batch.shorthand->probability);
}

absl::StatusOr<BatchData> DecodeSharedBatch(const v1::ShmResponse& message, const WholePayload& slot,
                                            const Query& query) {
  RR_ASSIGN_OR_RETURN(BatchData batch, DecodeBatch(message.batch(), slot, query));
  const bool summarized =
      !query.time_major && message.summaries().shape_size() == 1 && message.summaries().shape(0) > 0;
  RR_ASSIGN_OR_RETURN(Array summaries,
                      DecodeMetadata(message.summaries(), slot, DType::kUInt8, {summarized ? query.batch_size() : 0}));
  batch.shorthand = {message.probability(), std::move(summaries)};
  return batch;
}

}  // namespace replayring
