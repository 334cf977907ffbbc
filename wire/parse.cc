#include "wire/parse.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/message.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::internal::WireFormatLite;

constexpr int64_t kMostParts = int64_t{1} << 19;     // The most weights, with eight axes each, have about 200,000.
constexpr int64_t kMostNumbers = 3 * kMaxBatchSize;  // A read of the largest batch size lists two for each slice.

struct Counts {
  int64_t parts = 0;
  int64_t numbers = 0;  // In packed lists, where one byte can become eight.
};

// Counts at every level, and stops when there are too many parts or the bytes make no sense. No message of the service
// contains its own type, so the depth is bounded.
bool CountParts(std::string_view bytes, const Descriptor& type, Counts& counts) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    const WireFormatLite::WireType wire = WireFormatLite::GetTagWireType(tag);
    if (++counts.parts > kMostParts || wire == WireFormatLite::WIRETYPE_START_GROUP) return false;
    const auto* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (wire != WireFormatLite::WIRETYPE_LENGTH_DELIMITED || field == nullptr) {
      if (!WireFormatLite::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    const std::string_view inner = bytes.substr(input.CurrentPosition(), length);
    if (!input.Skip(length)) return false;
    if (field->is_packable())
      counts.numbers += std::ranges::count_if(inner, [](char byte) { return (byte & 0x80) == 0; });
    if (field->message_type() != nullptr && !CountParts(inner, *field->message_type(), counts)) return false;
  }
  return true;
}

absl::Status CheckParts(std::string_view bytes, const Descriptor& type) {
  Counts counts;
  const bool whole = CountParts(bytes, type, counts);
  if (counts.parts > kMostParts) return InvalidArgument("a message has at most {} fields, at all levels", kMostParts);
  if (counts.numbers > kMostNumbers) return InvalidArgument("a message lists at most {} numbers", kMostNumbers);
  return whole ? absl::OkStatus() : Malformed();
}

}  // namespace

absl::Status Malformed() { return InvalidArgument("the message is not valid protobuf for this method"); }

absl::Status CheckHeaderSize(int64_t bytes) {
  if (bytes <= kMaxHeaderBytes) return absl::OkStatus();
  return InvalidArgument("a message has at most {} beside its payload, got {}", FormatBytes(kMaxHeaderBytes),
                         FormatBytes(bytes));
}

absl::Status ParseHeader(std::string_view bytes, Header& header) {
  if (std::ssize(bytes) > 2 * kMostParts) {
    RR_RETURN_IF_ERROR(CheckParts(bytes, *static_cast<google::protobuf::Message&>(header).GetDescriptor()));
  }
  return header.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? absl::OkStatus() : Malformed();
}

}  // namespace replayring
