// A table's settings as the protobuf messages of replay.proto, which are their one description. The wire and
// checkpoints carry these messages. The config file, Python and `replayring info` walk them with reflection.h.
#pragma once

#include <algorithm>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/text.h"
#include "core/request/member_codec.h"
#include "core/request/table_members.h"
#include "replayring/table.h"
#include "replayring/v1/replay.pb.h"

namespace replayring {

// `message` must be empty.
void EncodeTable(const Table& table, v1::Table& message);
// Fills in the defaults, and refuses a table that is not valid.
absl::StatusOr<Table> DecodeTable(const v1::Table& message);

// Returns whether this field of v1::Table, or of a message within it, has no default.
bool IsRequired(const google::protobuf::FieldDescriptor& setting);

// These two convert the name and the type of an array. `Wire` is v1::Field, or v1::Array, which begins alike.
template <typename Wire>
void EncodeField(const std::string& name, DType dtype, const Shape& shape, Wire& message) {
  message.set_name(name);
  message.set_dtype(EncodeEnum<v1::DType>(dtype));
  message.mutable_shape()->Add(shape.begin(), shape.end());
}

template <typename Wire>
absl::StatusOr<Field> DecodeField(const Wire& message) {
  Field field;
  if (const absl::Status status = DecodeMembers(message, field); !status.ok()) {
    return Within("array " + Quote(message.name()), status);
  }
  if (std::ranges::any_of(field.shape, [](int64_t dim) { return dim < 0; })) {
    return InvalidArgument("{} has a negative size: {}", Quote(field.name), FormatType(field.dtype, field.shape));
  }
  return field;
}

}  // namespace replayring
