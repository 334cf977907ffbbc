#pragma once

#include <list>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/os/file_descriptor.h"
#include "replayring/server.h"
#include "server/service.h"
#include "wire/shm_socket.h"

namespace replayring {

// Serves batches through shared memory on a Unix socket, with a thread for each connection. Destroying it ends the
// connections and removes the socket.
class ShmEndpoint {
 public:
  // Null if the options turn it off, or if they leave the path open and no socket can be made.
  static absl::StatusOr<std::unique_ptr<ShmEndpoint>> Start(Service service, const ServerOptions& options);

  ShmEndpoint(Service service, FileDescriptor listener, std::string path);
  ShmEndpoint(const ShmEndpoint&) = delete;
  ShmEndpoint& operator=(const ShmEndpoint&) = delete;
  ~ShmEndpoint();

  const std::string& path() const { return path_; }

 private:
  void AcceptConnections();
  // Waits for a connection, and starts its thread. Returns false if there was none to accept.
  bool AcceptOne();

  const Service service_;
  const FileDescriptor listener_;
  const std::string path_;
  const uint64_t inode_;  // The path may have become another server's by the end.

  Mutex mutex_;
  CondVar changed_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<ShmSocket> connections_ ABSL_GUARDED_BY(mutex_);  // Each is removed by its own thread, as that ends.
  std::thread acceptor_;
};

}  // namespace replayring
