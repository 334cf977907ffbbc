#include "wire/array_codec.h"

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

void DescribeArray(const std::string& name, const Array& array, v1::Array& message) {
  EncodeField(name, array.dtype(), array.shape(), message);
}

void EncodeArray(const std::string& name, const Array& array, v1::Array& message, Payload& payload) {
  RR_CHECK(array.size() == 0 || (array.contiguous() && array.owner() != nullptr));
  DescribeArray(name, array, message);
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

absl::StatusOr<Array> DecodeAligned(const char* what, const v1::Array& message, const WholePayload& payload,
                                    DType dtype, const Shape& shape) {
  absl::StatusOr<Array> array = DecodeArray(message, payload);
  if (!array.ok()) return Within(what, array.status());
  if (array->dtype() == dtype && array->shape() == shape && message.offset() % DTypeSize(dtype) == 0) return array;
  return InvalidArgument("expected {} of {} at a multiple of {} bytes, got {} at offset {}", what,
                         FormatType(dtype, shape), DTypeSize(dtype), FormatType(*array), message.offset());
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

}  // namespace replayring
