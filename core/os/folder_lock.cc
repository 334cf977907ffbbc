#include "core/os/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/disk.h"

namespace replayring {
namespace {

absl::Status FolderInUse(const std::filesystem::path& folder) {
  return FailedPrecondition("another server is using {}; each needs a checkpoint_dir of its own",
                            Quote(folder.string()));
}

// Only one socket of a host can have a given abstract name, and the name goes with its process.
absl::StatusOr<FileDescriptor> LockOnThisHost(const std::filesystem::path& folder) {
  struct stat info{};
  if (stat(folder.c_str(), &info) != 0) return Cannot("lock", folder);
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(address.sun_path + 1, "replayring-folder-{}-{}", info.st_dev, info.st_ino);
  FileDescriptor lock(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!lock.valid() || bind(lock.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    return errno == EADDRINUSE ? FolderInUse(folder) : Cannot("lock", folder);
  }
  LogWarning(fmt::format("the file system of {} has no locks, so only servers on this host are kept out of it",
                         Quote(folder.string())));
  return lock;
}

}  // namespace

absl::StatusOr<FileDescriptor> LockFolder(const std::filesystem::path& folder) {
  RR_ASSIGN_OR_RETURN(FileDescriptor lock, OpenPrivate(folder / "lock", O_RDWR));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) return FolderInUse(folder);
  if (IsUnsupported(errno) || errno == ENOLCK) return LockOnThisHost(folder);
  return Cannot("lock", folder);
}

}  // namespace replayring
