#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "server/listener.h"

namespace replayring {

// Accepts a listener's connections on a thread of its own, until it is destroyed. A shortage of file descriptors only
// delays it.
class Acceptor {
 public:
  // Takes over `connection`, which doesn't block. After an error, the acceptor closes that.
  using Handler = std::function<absl::Status(int listener, int connection)>;

  Acceptor(std::unique_ptr<Listener> listener, Handler handler)
      : listener_(std::move(listener)), handler_(std::move(handler)), thread_([this] { Run(); }) {}
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

 private:
  void Run();
  absl::Status Accept(int listener);

  const std::unique_ptr<Listener> listener_;
  const Handler handler_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace replayring
