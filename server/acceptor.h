#pragma once

#include <poll.h>

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "server/listener.h"

namespace replayring {

// Accepts a listener's connections on a thread of its own, until it is destroyed. A shortage of file descriptors or of
// memory only delays it.
class Acceptor {
 public:
  // Takes over `connection`, which doesn't block. After an error, the acceptor closes that.
  using Handler = std::function<absl::Status(int listener, int connection)>;

  Acceptor(std::unique_ptr<Listener> listener, Handler handler);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

 private:
  void Run();
  absl::Status Accept(int listener);

  const std::unique_ptr<Listener> listener_;
  const Handler handler_;
  std::vector<pollfd> watched_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace replayring
