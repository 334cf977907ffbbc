// Messages as gRPC's raw buffers. The bytes are ordinary protobuf, with the payload attached as borrowed slices.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"
#include "wire/message_stream.h"

namespace replayring {

grpc::ByteBuffer EncodeFrame(const Header* header, const Payload& payload);

// `payload` shares the buffer's memory.
absl::Status DecodeFrame(grpc::ByteBuffer& frame, Header* header, Payload& payload);

}  // namespace replayring
