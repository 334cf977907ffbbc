// The file operations that the parts of a checkpoint folder share.
#pragma once

#include <cerrno>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// Returns the error for a system call on `path` that has just failed. A full disk is ResourceExhausted, and so is a
// lack of memory.
absl::Status Cannot(std::string_view action, const std::filesystem::path& path);

// Whether an errno says that the file system lacks an operation, as many on clusters do.
inline bool IsUnsupported(int error) { return error == ENOSYS || error == EOPNOTSUPP || error == EINVAL; }

// Opens a file with the flags of open(2), and creates it if it is missing. Only its owner may read a new file.
absl::StatusOr<FileDescriptor> OpenPrivate(const std::filesystem::path& path, int flags);

// Returns once the folder's list of files is on the disk.
absl::Status SyncFolder(const std::filesystem::path& path);

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path);

// Returns the paths of all that a folder holds, in no particular order.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& folder);

}  // namespace replayring
