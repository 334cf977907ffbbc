// The pieces that messages are made of.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "replayring/array.h"

namespace replayring {

// Whether `text` is valid UTF-8 without control characters, and so safe for a terminal, a log or a protobuf string.
bool IsPrintable(std::string_view text);

// `text` in double quotes, with anything unprintable escaped, and cut short if it is longer than any valid name.
std::string Quote(std::string_view text);

// The first few of `names`, quoted and joined by commas. If `names` are only the start of a list, `total` is its
// length.
std::string QuoteList(std::span<const std::string> names, size_t total = 0);

// For example: float32[8, 4]
std::string FormatType(DType dtype, std::span<const int64_t> shape);
inline std::string FormatType(const Array& array) { return FormatType(array.dtype(), array.shape()); }

// For example: 1.5 GiB
std::string FormatBytes(int64_t bytes);

// Returns the description of errno.
std::string LastError();

// For example: 1 step, 2 steps
std::string Count(int64_t count, std::string_view noun);

}  // namespace replayring
