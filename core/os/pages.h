#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace replayring {

inline constexpr int64_t kHugePage = int64_t{2} << 20;

// Bytes whose owner is shared. The start is aligned to a cache line at least.
using Buffer = std::shared_ptr<std::byte>;

// Zeroed memory straight from the kernel, which takes up no room until it is touched. With `huge`, it is aligned
// to huge pages and asks for them: random slices of a large ring would otherwise miss the TLB every time.
absl::StatusOr<Buffer> MapPages(int64_t bytes, bool huge);

}  // namespace replayring
