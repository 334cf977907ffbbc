#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace replayring {

inline constexpr int64_t kHugePage = int64_t{2} << 20;

// Bytes whose owner is shared. The start is aligned to a cache line at least.
using Buffer = std::shared_ptr<std::byte>;

// Returns zeroed memory straight from the kernel. It takes up no room until it is touched, and goes back to the system
// with its last owner. With `huge`, it is aligned to huge pages and asks for them: random slices of a large ring would
// otherwise miss the TLB every time.
absl::StatusOr<Buffer> MapPages(int64_t bytes, bool huge);

// Returns the size of the system's small pages.
int64_t PageSize();

// Gives the system back the free pages that malloc has kept for later allocations.
void TrimHeap();

// Has the threads share one heap for every four CPUs, unless the user has set MALLOC_ARENA_MAX. Otherwise glibc makes
// up to eight heaps for each CPU, and keeps tens of MiB at the end of each, which TrimHeap() cannot free. Only a
// program that owns its process may call this, before it starts any thread.
void UseFewHeaps();

}  // namespace replayring
