#include "core/os/disk.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::Status Cannot(std::string_view action, const std::filesystem::path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  const std::string cause = LastError();
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          fmt::format("cannot {} {}: {}", action, Quote(path.string()), cause)};
}

absl::StatusOr<FileDescriptor> OpenPrivate(const std::filesystem::path& path, int flags) {
  FileDescriptor file(open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0600));
  if (!file.valid()) return Cannot("write to", path);
  return file;
}

absl::Status SyncFolder(const std::filesystem::path& path) {
  const FileDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot, and have no need to.
  return folder.valid() && (fsync(folder.get()) == 0 || IsUnsupported(errno)) ? absl::OkStatus() : Cannot("sync", path);
}

absl::StatusOr<std::string> ReadWholeFile(const std::filesystem::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return Cannot("read", path);
  std::string text;
  for (std::array<char, 4096> block{};;) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.get(), block.data(), block.size()));
    if (count < 0) return Cannot("read", path);
    if (count == 0) return text;
    text.append(block.data(), count);
  }
}

}  // namespace replayring
