// Encodes and decodes single arrays, for the other files of the codec.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "wire/codec.h"

namespace replayring {

// Fills in everything except the offset.
void DescribeArray(const std::string& name, const Array& array, v1::Array& message);
void EncodeArray(const std::string& name, const Array& array, v1::Array& message, Payload& payload);
absl::StatusOr<Array> DecodeArray(const v1::Array& message, const WholePayload& payload);
// Also checks the type and the alignment, for an array that will be read in place. `what` names it in an error.
absl::StatusOr<Array> DecodeAligned(const char* what, const v1::Array& message, const WholePayload& payload,
                                    DType dtype, const Shape& shape);

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& values) {
  return {values.data(), static_cast<size_t>(values.size())};
}

}  // namespace replayring
