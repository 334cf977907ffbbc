#include "core/os/pages.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstdlib>

#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::StatusOr<Buffer> MapPages(int64_t bytes, bool huge) {
  size_t space = bytes + (huge ? kHugePage : 0);
  const size_t mapped = space;
  void* const base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) {
    const std::string cause = LastError();
    return ResourceExhausted("cannot allocate {}: {}", FormatBytes(bytes), cause);
  }
  void* start = base;
  if (huge) {
    std::align(kHugePage, bytes, start, space);
    madvise(start, bytes, MADV_HUGEPAGE);  // If this fails, small pages work too.
  }
  return Buffer(static_cast<std::byte*>(start), [base, mapped](std::byte*) { munmap(base, mapped); });
}

int64_t PageSize() { return sysconf(_SC_PAGESIZE); }

void TrimHeap() { malloc_trim(/*pad=*/0); }

void UseFewHeaps() {
  constexpr int kCpusPerHeap = 4;  // With fewer heaps, the threads of a large machine would wait for their locks.
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread yet.
  if (std::getenv("MALLOC_ARENA_MAX") == nullptr) mallopt(M_ARENA_MAX, std::max(1, get_nprocs() / kCpusPerHeap));
}

}  // namespace replayring
