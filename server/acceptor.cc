#include "server/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/wait.h"

namespace replayring {

Acceptor::~Acceptor() {
  stopping_ = true;
  listener_->Shutdown();
  thread_.join();
}

void Acceptor::Run() {
  constexpr auto kBetweenWarnings = std::chrono::minutes(1);
  std::vector<pollfd> watched;
  for (const FileDescriptor& socket : listener_->sockets()) watched.push_back({socket.get(), POLLIN, 0});
  for (Clock::time_point next_warning; !stopping_;) {
    poll(watched.data(), watched.size(), /*timeout=*/-1);
    for (const pollfd& listener : watched) {
      const absl::Status status = Accept(listener.fd);
      if (status.ok() || stopping_) continue;
      if (Clock::now() >= next_warning) {
        next_warning = Clock::now() + kBetweenWarnings;
        LogWarning(Message(status) + "; new clients wait until that has passed");
      }
      std::this_thread::sleep_for(Wait::kTick);
    }
  }
}

absl::Status Acceptor::Accept(int listener) {
  const int connection = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (connection < 0) {
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return absl::OkStatus();
    const char* const hint = errno == EMFILE ? " (see ulimit -n)" : "";
    return Unavailable("cannot accept a connection: {}{}", LastError(), hint);
  }
  const int yes = 1;
  setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof(yes));
  absl::Status status = handler_(listener, connection);
  if (!status.ok()) close(connection);
  return status;
}

}  // namespace replayring
