#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "wire/message_stream.h"

namespace replayring {

// Of a message without its payload. There is room for a read of the largest batch size.
inline constexpr int64_t kMaxHeaderBytes = int64_t{64} << 20;

absl::Status Malformed();
absl::Status CheckHeaderSize(int64_t bytes);

// Two bytes of a message can become an object of a hundred. So one with far more parts than any request needs is
// refused before protobuf allocates them.
absl::Status ParseHeader(std::string_view bytes, Header& header);

}  // namespace replayring
