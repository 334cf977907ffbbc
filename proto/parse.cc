#include "proto/parse.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message.h>
#include <google/protobuf/wire_format_lite.h>

#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::internal::WireFormatLite;

constexpr int64_t kMostParts = int64_t{1} << 19;  // The most weights, with eight axes each, have about 200,000.

// Takes the fields at every level from `left`, and stops when that is negative or the bytes make no sense. No message
// of the service contains its own type, so the depth is bounded.
bool CountParts(std::string_view bytes, const Descriptor& type, int64_t& left) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    if (--left < 0 || wire == WireFormatLite::WIRETYPE_START_GROUP) return false;
    const auto* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED || field == nullptr || field->message_type() == nullptr) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    const std::string_view inner = bytes.substr(input.CurrentPosition(), length);
    if (!input.Skip(length) || !CountParts(inner, *field->message_type(), left)) return false;
  }
  return true;
}

}  // namespace

absl::Status Malformed() { return InvalidArgument("the message is not valid protobuf for this method"); }

absl::Status CheckHeaderSize(int64_t bytes) {
  if (bytes <= kMaxHeaderBytes) return absl::OkStatus();
  return InvalidArgument("a message has at most {} beside its payload, got {}", FormatBytes(kMaxHeaderBytes),
                         FormatBytes(bytes));
}

absl::Status ParseHeader(std::string_view bytes, Header& header) {
  int64_t left = kMostParts;
  if (std::ssize(bytes) > 2 * kMostParts &&
      !CountParts(bytes, *static_cast<google::protobuf::Message&>(header).GetDescriptor(), left)) {
    return left < 0 ? InvalidArgument("a message has at most {} fields, at all levels", kMostParts) : Malformed();
  }
  return header.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? absl::OkStatus() : Malformed();
}

}  // namespace replayring
