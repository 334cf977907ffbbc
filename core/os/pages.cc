#include "core/os/pages.h"

#include <sys/mman.h>

#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::StatusOr<Buffer> MapPages(int64_t bytes, bool huge) {
  size_t space = bytes + (huge ? kHugePage : 0);
  const size_t mapped = space;
  void* const base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) {
    return ResourceExhausted("cannot allocate {}: {}", FormatBytes(bytes), LastError());
  }
  void* start = base;
  if (huge) {
    std::align(kHugePage, bytes, start, space);
    madvise(start, bytes, MADV_HUGEPAGE);  // Only advice: small pages work too.
  }
  return Buffer(static_cast<std::byte*>(start), [base, mapped](std::byte*) { munmap(base, mapped); });
}

}  // namespace replayring
