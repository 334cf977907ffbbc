// The parts that the codec's messages are made of.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "wire/codec.h"

namespace replayring {

using FieldMessages = google::protobuf::RepeatedPtrField<v1::Field>;

void EncodeFields(const std::vector<Field>& fields, FieldMessages& messages);
absl::StatusOr<std::vector<Field>> DecodeFields(const FieldMessages& messages);

// All but the offset.
void DescribeArray(const std::string& name, const Array& array, v1::Array& message);
void EncodeArray(const std::string& name, const Array& array, v1::Array& message, Payload& payload);
absl::StatusOr<Array> DecodeArray(const v1::Array& message, const WholePayload& payload);
// For an array that will be read in place, as `dtype`. `what` names it in an error.
absl::StatusOr<Array> DecodeAligned(const char* what, const v1::Array& message, const WholePayload& payload,
                                    DType dtype, const Shape& shape);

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

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& values) {
  return {values.data(), static_cast<size_t>(values.size())};
}

}  // namespace replayring
