#include "core/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

// Linux 6.1's MADV_COLLAPSE, which older C libraries don't name. Unlike MADV_HUGEPAGE, it works on a memfd under the
// usual system settings.
constexpr int kCollapse = 25;

absl::Status CannotShare(int64_t bytes) {
  return ResourceExhausted("cannot set up {} of shared memory: {}", FormatBytes(bytes), LastError());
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

absl::StatusOr<SharedMemory> CreateSharedMemory(int64_t bytes) {
  FileDescriptor file(memfd_create("replayring-batch", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || ftruncate(file.get(), bytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return CannotShare(bytes);
  }
  RR_ASSIGN_OR_RETURN(Buffer memory, MapFile(file, bytes, 0));
  // A range is collapsed only if it has a page. Giving it just one spares the kernel copying the others.
  for (int64_t offset = 0; offset + kHugePage <= bytes; offset += kHugePage) {
    if (fallocate(file.get(), 0, offset, 1) == 0) madvise(memory.get() + offset, kHugePage, kCollapse);
  }
  // A shortage is an error here, but would be SIGBUS in the gather.
  if (TEMP_FAILURE_RETRY(fallocate(file.get(), 0, 0, bytes)) != 0) return CannotShare(bytes);
  RR_ASSIGN_OR_RETURN(memory, MapFile(file, bytes, MAP_POPULATE));
  return SharedMemory{std::move(file), std::move(memory)};
}

absl::StatusOr<Buffer> OpenSharedMemory(const FileDescriptor& file, int64_t bytes) {
  struct stat info{};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &info) != 0 || info.st_size != bytes) {
    return DataLoss("expected {} bytes of sealed shared memory, got another file", bytes);
  }
  return MapFile(file, bytes, MAP_POPULATE);
}

}  // namespace replayring
