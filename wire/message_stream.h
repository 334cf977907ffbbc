// One call's messages in both directions, without gRPC's headers.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/memory/buffer_pool.h"
#include "wire/payload.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace replayring {

// A message without its `payload` field.
using Header = google::protobuf::MessageLite;

// Used by one thread at a time.
class MessageStream {
 public:
  virtual ~MessageStream() = default;

  // Sends one message: `header`, which may be null, with `payload` as its field of that name.
  virtual absl::Status Write(const Header* header, const Payload& payload) = 0;
  // Receives one message; `header` may be null. OutOfRange means that the other side has ended in good order.
  virtual absl::Status Read(Header* header, Payload& payload) = 0;
};

// Well below the 4 MiB that a gRPC client accepts by default, and small enough that the receiver copies one part out
// of its cache while the next is on its way.
inline constexpr int64_t kPartBytes = int64_t{1} << 20;

// Sends `header`, and `payload` in as many messages as it takes. The header's has at most `first_bytes` of it.
absl::Status WriteInParts(MessageStream& stream, const Header& header, const Payload& payload,
                          int64_t first_bytes = kPartBytes);

// A payload in one piece of memory, which is aligned to a cache line.
struct WholePayload {
  Buffer buffer;
  int64_t size = 0;
};

// Hands `take` each part of a payload of `size` bytes, of which the header's message brought `first`.
absl::Status ReadParts(MessageStream& stream, Payload first, int64_t size,
                       absl::FunctionRef<void(const Payload&)> take);

// Collects a payload of `size` bytes, of which the header's message brought `first`. A size of 0 means no more.
absl::StatusOr<WholePayload> ReadRemainder(MessageStream& stream, Payload first, int64_t size, Allocator allocate);

}  // namespace replayring
