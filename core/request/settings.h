// Converts a table's settings to and from their protobuf messages. Decoding checks everything that it reads.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "replayring/table.h"
#include "replayring/v1/replay.pb.h"

namespace replayring {

void EncodeTable(const Table& table, v1::Table& message);
absl::StatusOr<Table> DecodeTable(const v1::Table& message);

using FieldMessages = google::protobuf::RepeatedPtrField<v1::Field>;

void EncodeFields(const std::vector<Field>& fields, FieldMessages& messages);
absl::StatusOr<std::vector<Field>> DecodeFields(const FieldMessages& messages);

// The service's enums are core's, after a first value for "unspecified".
template <typename Wire, typename Enum>
Wire EncodeEnum(Enum value) {
  return static_cast<Wire>(static_cast<int>(value) + 1);
}

template <typename Enum>
absl::StatusOr<Enum> DecodeEnum(int value, Enum unspecified, Enum last) {
  if (value < 0 || value > static_cast<int>(last) + 1)
    return InvalidArgument("an enum has the unknown value {}", value);
  return value == 0 ? unspecified : static_cast<Enum>(value - 1);
}

// For v1::Field and v1::Array, which begin alike.
template <typename Message>
void EncodeField(const std::string& name, DType dtype, const Shape& shape, Message& message) {
  message.set_name(name);
  message.set_dtype(EncodeEnum<v1::DType>(dtype));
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

}  // namespace replayring
