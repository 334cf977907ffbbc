#include "wire/grpc_frame.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include <array>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "wire/parse.h"

namespace replayring {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// Every message with a payload has it as field 15.
constexpr uint32_t kPayloadTag = 15 << 3 | kLengthDelimited;

// Positions in a serialized message.
struct PayloadField {
  int tag = 0;
  int begin = 0;
  int end = 0;
};

// Steps over the top-level fields. As protobuf has it, the last of several payloads counts.
absl::StatusOr<PayloadField> FindPayload(grpc::ByteBuffer& frame) {
  grpc::ProtoBufferReader reader(&frame);
  CodedInputStream input(&reader);
  PayloadField found;
  for (;;) {
    const int at = input.CurrentPosition();
    const uint32_t tag = input.ReadTag();
    if (tag == 0) return found;  // The end, or else damage that the parse of the header will meet.
    uint64_t number = 0;
    int length = 0;
    switch (tag & 7) {
      case kVarint:
        if (!input.ReadVarint64(&number)) return Malformed();
        break;
      case kFixed64:
        length = sizeof(uint64_t);
        break;
      case kFixed32:
        length = sizeof(uint32_t);
        break;
      case kLengthDelimited:
        if (!input.ReadVarintSizeAsInt(&length)) return Malformed();
        break;
      default:
        return Malformed();
    }
    const int begin = input.CurrentPosition();
    if (!input.Skip(length)) return Malformed();
    if (tag == kPayloadTag) found = {at, begin, begin + length};
  }
}

// gRPC passes a slice between its threads with atomics that ThreadSanitizer cannot see, so these two tell it of that.
#ifdef __SANITIZE_THREAD__
void NoteLent(void* owner) { __tsan_release(owner); }
void NoteReturned(void* owner) { __tsan_acquire(owner); }
#else
void NoteLent(void* /*owner*/) {}
void NoteReturned(void* /*owner*/) {}
#endif

grpc::Slice Borrow(const Payload::Piece& piece) {
  auto* const owner = new std::shared_ptr<void>(piece.owner);
  NoteLent(owner);
  const auto release = [](void* returned) {
    NoteReturned(returned);
    delete static_cast<std::shared_ptr<void>*>(returned);
  };
  // gRPC only reads the slice, and may do so after the write has returned.
  return {const_cast<std::byte*>(piece.bytes.data()), piece.bytes.size(), release, owner};
}

}  // namespace

grpc::ByteBuffer EncodeFrame(const Header* header, const Payload& payload) {
  std::string prefix = header != nullptr ? header->SerializeAsString() : "";
  if (payload.size() > 0) {
    std::array<uint8_t, 16> field{};
    uint8_t* end = CodedOutputStream::WriteTagToArray(kPayloadTag, field.data());
    prefix.append(field.data(), CodedOutputStream::WriteVarint64ToArray(payload.size(), end));
  }
  std::vector<grpc::Slice> slices;
  slices.reserve(payload.pieces().size() + 1);
  slices.emplace_back(prefix);
  for (const Payload::Piece& piece : payload.pieces()) slices.push_back(Borrow(piece));
  return {slices.data(), slices.size()};
}

absl::Status DecodeFrame(grpc::ByteBuffer& frame, Header* header, Payload& payload) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!frame.Dump(slices.get()).ok()) return Malformed();
  Payload whole;
  for (const grpc::Slice& slice : *slices) whole.Add({std::as_bytes(std::span(slice.begin(), slice.size())), slices});

  RR_ASSIGN_OR_RETURN(const PayloadField field, FindPayload(frame));
  payload = whole.Slice(field.begin, field.end - field.begin);
  if (header == nullptr) {
    if (field.end - field.tag == whole.size()) return absl::OkStatus();
    return InvalidArgument("expected more of the last message's payload, and nothing else");
  }
  RR_RETURN_IF_ERROR(CheckHeaderSize(whole.size() - (field.end - field.tag)));
  std::string rest(whole.size() - (field.end - field.tag), '\0');
  auto* out = reinterpret_cast<std::byte*>(rest.data());
  whole.Slice(0, field.tag).CopyTo(out);
  whole.Slice(field.end, whole.size()).CopyTo(out + field.tag);
  return ParseHeader(rest, *header);
}

}  // namespace replayring
