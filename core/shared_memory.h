// Memory that two processes map: a memfd, sealed so that neither can shrink it under the other.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "core/file_descriptor.h"
#include "core/pages.h"

namespace replayring {

struct SharedMemory {
  FileDescriptor file;  // Only needed to hand the memory on.
  Buffer memory;
};

// Both return memory whose pages are all present, so that using it takes no fault.
absl::StatusOr<SharedMemory> CreateSharedMemory(int64_t bytes);
absl::StatusOr<Buffer> OpenSharedMemory(const FileDescriptor& file, int64_t bytes);

}  // namespace replayring
