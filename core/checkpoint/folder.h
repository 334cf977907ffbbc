#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/file_descriptor.h"

namespace replayring {

// A folder of numbered checkpoints, locked against any other server. A file gets its name only once it is whole and on
// the disk. Files of other names are left alone. Used by one thread at a time.
class CheckpointFolder {
 public:
  using Path = std::filesystem::path;

  // Makes the folder if it is missing.
  static absl::StatusOr<CheckpointFolder> Open(const Path& path);

  const Path& path() const { return path_; }
  // Newest first.
  absl::StatusOr<std::vector<Path>> List() const;

  // Has `write` fill a new file. If that works, it removes all but the newest `keep`. If not, it changes nothing.
  absl::StatusOr<Path> Add(absl::FunctionRef<absl::Status(const FileDescriptor&)> write, int64_t keep);
  // Renames a checkpoint, so that it is neither tried again nor counted among those to keep.
  static void SetAside(const Path& damaged);

 private:
  CheckpointFolder(Path path, FileDescriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  Path path_;
  FileDescriptor lock_;
  int64_t last_number_ = 0;
};

}  // namespace replayring
