#include "core/os/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::Status Cannot(std::string_view action, const std::filesystem::path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == ENOMEM;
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
  // Some network file systems cannot sync a folder, and have no need to.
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

// std::filesystem::directory_iterator ends the process if it cannot allocate a path.
absl::StatusOr<std::vector<std::filesystem::path>> ListFolder(const std::filesystem::path& folder) {
  DIR* const stream = opendir(folder.c_str());
  if (stream == nullptr) return Cannot("list", folder);
  const absl::Cleanup close_stream = [stream] { closedir(stream); };
  for (std::vector<std::filesystem::path> files;;) {
    errno = 0;
    const dirent* const entry = readdir(stream);  // NOLINT(concurrency-mt-unsafe): the stream is this call's own.
    if (entry == nullptr && errno != 0) return Cannot("list", folder);
    if (entry == nullptr) return files;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") files.push_back(folder / name);
  }
}

}  // namespace replayring
