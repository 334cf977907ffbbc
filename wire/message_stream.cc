#include "wire/message_stream.h"

#include "core/base/sizes.h"
#include "core/base/status.h"

namespace replayring {

absl::Status WriteInParts(MessageStream& stream, const Header& header, const Payload& payload, int64_t first_bytes) {
  RR_RETURN_IF_ERROR(stream.Write(&header, payload.Slice(0, first_bytes)));
  for (int64_t sent = first_bytes; sent < payload.size(); sent += kPartBytes) {
    RR_RETURN_IF_ERROR(stream.Write(nullptr, payload.Slice(sent, kPartBytes)));
  }
  return absl::OkStatus();
}

absl::Status ReadParts(MessageStream& stream, Payload first, int64_t size,
                       absl::FunctionRef<void(const Payload&)> take) {
  Payload& part = first;
  for (int64_t received = 0;;) {
    if (part.size() > size - received)
      return InvalidArgument("the payload is longer than its payload_size of {}", size);
    take(part);
    received += part.size();
    if (received == size) return absl::OkStatus();
    const absl::Status status = stream.Read(nullptr, part);
    if (absl::IsOutOfRange(status)) return InvalidArgument("the payload ended after {} of {} bytes", received, size);
    RR_RETURN_IF_ERROR(status);
  }
}

absl::StatusOr<WholePayload> ReadRemainder(MessageStream& stream, Payload first, int64_t size, Allocator allocate) {
  if (size == 0) size = first.size();
  if (size < 0 || size >= kHugeSize) return InvalidArgument("payload_size cannot be {}", size);
  RR_ASSIGN_OR_RETURN(Buffer buffer, allocate(size));
  std::byte* end = buffer.get();
  RR_RETURN_IF_ERROR(ReadParts(stream, std::move(first), size, [&](const Payload& part) {
    part.CopyTo(end);
    end += part.size();
  }));
  return WholePayload{std::move(buffer), size};
}

}  // namespace replayring
