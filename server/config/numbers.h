// Numbers as people type them in a config file or a flag.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace replayring {

// Parses a number such as 2.5, 1_000 or 1e6.
absl::StatusOr<double> ParseNumber(std::string_view text);
// Parses the same forms, but refuses a value that is not whole.
absl::StatusOr<int64_t> ParseInteger(std::string_view text);
// Parses a time in seconds, or with a unit: s, m or min, and h, which may be spelled out.
absl::StatusOr<double> ParseSeconds(std::string_view text);

// Parses a size in bytes, or with a unit: kB, MB, GB and TB count in thousands, KiB, MiB, GiB and TiB in 1024s.
absl::StatusOr<int64_t> ParseSize(std::string_view text);

}  // namespace replayring
