#include "core/os/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/fork_set.h"

namespace replayring {
namespace {

// Linux 6.1's MADV_COLLAPSE, which older C libraries don't name. Unlike MADV_HUGEPAGE, it works on a memfd under the
// usual system settings.
constexpr int kCollapse = 25;

absl::Status CannotShare(int64_t bytes) {
  const std::string cause = LastError();
  return ResourceExhausted("cannot set up {} of shared memory: {}", FormatBytes(bytes), cause);
}

// Aligned so that huge pages of the file can be mapped as such.
absl::StatusOr<Buffer> MapFile(const FileDescriptor& file, int64_t bytes, int flags) {
  RR_ASSIGN_OR_RETURN(Buffer place, MapPages(bytes, /*huge=*/bytes >= kHugePage));
  if (mmap(place.get(), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | flags, file.get(), 0) == MAP_FAILED) {
    return CannotShare(bytes);
  }
  return place;
}

}  // namespace

absl::StatusOr<FileDescriptor> CreateSharedMemory(int64_t bytes) {
  FileDescriptor file(memfd_create("replayring-batch", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || ftruncate(file.get(), bytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return CannotShare(bytes);
  }
  RR_ASSIGN_OR_RETURN(const Buffer memory, MapFile(file, bytes, 0));
  // A range is collapsed only if it has a page. Giving it just one spares the kernel copying the others.
  for (int64_t offset = 0; offset + kHugePage <= bytes; offset += kHugePage) {
    if (fallocate(file.get(), 0, offset, 1) == 0) madvise(memory.get() + offset, kHugePage, kCollapse);
  }
  // A shortage is an error here, but would be SIGBUS in the gather.
  if (TEMP_FAILURE_RETRY(fallocate(file.get(), 0, 0, bytes)) != 0) return CannotShare(bytes);
  return file;
}

// The copy is made before the fork, because afterwards the parent could change the memory while the child reads it.
struct SharedMapping::ForkSteps {
  using Item = SharedMapping*;

  static void Before(SharedMapping* mapping) {
    const bool viewed = mapping->viewed_;
    void* memory =
        mmap(nullptr, mapping->bytes_, viewed ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mapping->for_child_ = memory;
    if (viewed && memory != MAP_FAILED) std::memcpy(memory, mapping->memory_.get(), mapping->bytes_);
  }

  static void InParent(SharedMapping* mapping) {
    if (mapping->for_child_ != MAP_FAILED) munmap(mapping->for_child_, mapping->bytes_);
  }

  // Without the memory for a copy, a crash on use is better than a batch that changes.
  static void InChild(SharedMapping* mapping) {
    std::byte* const place = mapping->memory_.get();
    const int64_t bytes = mapping->bytes_;
    if (mremap(mapping->for_child_, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place) == MAP_FAILED)
      mprotect(place, bytes, PROT_NONE);
  }
};

SharedMapping::SharedMapping(Buffer memory, int64_t bytes) : memory_(std::move(memory)), bytes_(bytes) {
  ForkSet<ForkSteps>::Add(this);
}

SharedMapping::~SharedMapping() { ForkSet<ForkSteps>::Remove(this); }

absl::StatusOr<std::shared_ptr<SharedMapping>> SharedMapping::Open(const FileDescriptor& file, int64_t bytes) {
  struct stat info{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals >= 0 && fstat(file.get(), &info) != 0) return CannotShare(bytes);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || info.st_size != bytes) {
    return DataLoss("expected {} bytes of sealed shared memory, got another file", bytes);
  }
  RR_ASSIGN_OR_RETURN(Buffer memory, MapFile(file, bytes, MAP_POPULATE));
  return std::make_shared<SharedMapping>(std::move(memory), bytes);
}

}  // namespace replayring
