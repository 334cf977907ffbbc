#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// Refuses a name that is not one plain file name, or that a numbered checkpoint could have.
absl::Status CheckCheckpointName(std::string_view name);

// A folder of checkpoints, locked against any other server. A file gets its name only once it is whole and on the
// disk. Files that it doesn't know are left alone. Used by one thread at a time.
//
// Every save takes the next number N, which gives the order however the files are copied later:
//   checkpoint-N.partial  is being written.
//   checkpoint-N.rr       is a checkpoint without a name. Only these are rotated away.
//   checkpoint-N.keep     says why checkpoint-N.rr must not be rotated away.
//   checkpoint-N.name     holds the file name of a named checkpoint, NAME.rr, or of one that was restored.
class CheckpointFolder {
 public:
  using Path = std::filesystem::path;

  // Makes the folder if it is missing.
  static absl::StatusOr<CheckpointFolder> Open(const Path& given);

  const Path& path() const { return path_; }
  // Returns where the checkpoint of that name is, or would be.
  Path PathOf(std::string_view name) const;
  // Returns the checkpoints, named or not, newest first. Those that were copied in have no number, and come last.
  absl::StatusOr<std::vector<Path>> List() const;

  // Has `write` fill a new file, which is numbered if `name` is empty. After an error the folder is unchanged,
  // unless only the last step has failed, which syncs the folder. The new checkpoint is then there, and whole.
  absl::StatusOr<Path> Add(std::string_view name, absl::FunctionRef<absl::Status(const FileDescriptor&)> write);
  // Gives a listed checkpoint the next number, without touching its file.
  absl::Status MakeNewest(const Path& checkpoint);
  // Removes the numbered checkpoints that are not protected, except for the newest `keep`.
  absl::Status Rotate(int64_t keep) const;
  // Exempts a listed checkpoint from rotation for good, and logs the reason.
  absl::Status Protect(const Path& checkpoint, const std::string& reason) const;
  // Renames a checkpoint, so that it is neither tried again nor counted among those to keep.
  static void SetAside(const Path& damaged);

 private:
  CheckpointFolder(Path path, FileDescriptor lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  Path NextPath(std::string_view extension) const;

  Path path_;
  FileDescriptor lock_;
  int64_t last_number_ = 0;
};

}  // namespace replayring
