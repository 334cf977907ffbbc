#include "server/shm/shm_endpoint.h"

#include <glob.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/files.h"
#include "server/local_user.h"
#include "server/shm/shm_session.h"

namespace replayring {
namespace {

absl::StatusOr<mode_t> SocketMode(const std::string& access) {
  if (access == "user") return 0600;
  if (access == "group") return 0660;
  if (access == "all") return 0666;
  return InvalidArgument(R"(shm_access must be "user", "group", "all" or "none", got {})", Quote(access));
}

// As a server that was killed leaves it.
bool IsDeadSocket(const std::string& path) {
  std::error_code unused;
  return std::filesystem::is_socket(path, unused) && absl::IsNotFound(ConnectUnix(path).status());
}

// Not in $TMPDIR: that is often private to one job, or too long for a socket's path.
std::string NewSocketPath() { return fmt::format("/tmp/replayring-{:016x}.sock", RandomId()); }

// Removes the dead sockets of this user that have such names. A recent one may be about to be listened on.
void SweepSockets() {
  constexpr int kLeastAgeSeconds = 60;
  glob_t found{};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): only its expansion of "~" is unsafe.
  glob("/tmp/replayring-????????????????.sock", GLOB_NOSORT, nullptr, &found);
  for (const char* path : std::span(found.gl_pathv, found.gl_pathc)) {
    struct stat info{};
    if (lstat(path, &info) == 0 && info.st_uid == geteuid() && time(nullptr) - info.st_mtime > kLeastAgeSeconds &&
        IsDeadSocket(path)) {
      unlink(path);
    }
  }
  globfree(&found);
}

// Or 0.
uint64_t InodeOf(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 ? info.st_ino : 0;
}

absl::StatusOr<FileDescriptor> ListenAt(const std::string& path, mode_t mode) {
  RR_ASSIGN_OR_RETURN(const sockaddr_un address, UnixAddress(path));
  if (IsDeadSocket(path)) unlink(path.c_str());
  FileDescriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Nobody can connect before listen(), so the permissions are right in time.
  if (!listener.valid() || bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      chmod(path.c_str(), mode) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    const std::string cause = errno == EADDRINUSE ? "another server or a file has that path" : LastError();
    return FailedPrecondition("cannot listen on {}: {}", Quote(path), cause);
  }
  return listener;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShmEndpoint>> ShmEndpoint::Start(Service service, const ServerOptions& options) {
  if (options.shm_access == "none") return nullptr;
  RR_ASSIGN_OR_RETURN(const mode_t mode, SocketMode(options.shm_access));
  if (!options.shm_socket) SweepSockets();
  RR_ASSIGN_OR_RETURN(const std::string path, UserPath("shm_socket", options.shm_socket.value_or(NewSocketPath())));
  absl::StatusOr<FileDescriptor> listener = ListenAt(path, mode);
  if (listener.ok()) return std::make_unique<ShmEndpoint>(std::move(service), *std::move(listener), path);
  if (options.shm_socket) return Within("shm_socket", listener.status());
  LogWarning(Message(listener.status()) + "; learners on this host will use gRPC, unless you set shm_socket");
  return nullptr;
}

ShmEndpoint::ShmEndpoint(Service service, FileDescriptor listener, std::string path)
    : service_(std::move(service)),
      listener_(std::move(listener)),
      path_(std::move(path)),
      inode_(InodeOf(path_)),
      acceptor_([this] { AcceptConnections(); }) {}

ShmEndpoint::~ShmEndpoint() {
  if (InodeOf(path_) == inode_) unlink(path_.c_str());
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    shutdown(listener_.get(), SHUT_RDWR);
    for (const ShmSocket& connection : connections_) connection.Shutdown();
    while (!connections_.empty()) changed_.Wait(mutex_);
  }
  acceptor_.join();
}

void ShmEndpoint::AcceptConnections() {
  for (;;) {
    const bool accepted = CatchOutOfMemory([this]() -> absl::StatusOr<bool> { return AcceptOne(); }).value_or(false);
    const MutexLock lock(mutex_);
    if (stopping_) return;
    // The process is out of descriptors, threads or memory, perhaps only until a client leaves.
    if (!accepted) changed_.WaitUntil(mutex_, Clock::now() + Wait::kTick);
  }
}

bool ShmEndpoint::AcceptOne() {
  FileDescriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket.valid()) return false;
  // Another user's client is told why it is refused over gRPC, where it has to ask for this socket.
  if (service_.own_user_only && !CheckOwnUser(socket.get()).ok()) return true;
  const MutexLock lock(mutex_);
  if (stopping_) return false;
  std::list<ShmSocket> added;
  const auto connection = added.emplace(added.end(), std::move(socket));
  std::thread([this, connection] {
    // If the connection ends for lack of memory, the client makes another.
    CatchOutOfMemory([&] { ServeShmConnection(service_, *connection); }).IgnoreError();
    const MutexLock lock(mutex_);
    connections_.erase(connection);
    changed_.NotifyAll();
  }).detach();
  connections_.splice(connections_.end(), added);
  return true;
}

}  // namespace replayring
