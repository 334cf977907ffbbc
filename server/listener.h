#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"
#include "wire/address.h"

namespace replayring {

// The TCP sockets that listen on one port, at every address of a host. A wildcard stands for both versions of IP.
//
// A forked child has neither these sockets nor the connections that they accepted, so it cannot keep the port taken or
// hide the server's death from its clients.
class Listener {
 public:
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const HostPort& address);

  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // They don't block.
  const std::vector<FileDescriptor>& sockets() const { return sockets_; }
  int port() const { return addresses_.front().port(); }
  // Refuses further connections, and wakes a thread that polls the sockets.
  void Shutdown() const;

 private:
  struct ForkSteps;

  Listener() = default;
  // Returns 0, or an errno.
  int ListenOnAll(const std::vector<SocketAddress>& addresses);

  std::vector<FileDescriptor> sockets_;
  std::vector<SocketAddress> addresses_;  // Of those sockets.
};

}  // namespace replayring
