#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// Keeps other servers out of a folder until the descriptor is closed, or the process ends in any way.
absl::StatusOr<FileDescriptor> LockFolder(const std::filesystem::path& folder);

}  // namespace replayring
