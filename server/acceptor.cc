#include "server/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/base/wait.h"

namespace replayring {

Acceptor::Acceptor(std::unique_ptr<Listener> listener, Handler handler)
    : listener_(std::move(listener)), handler_(std::move(handler)) {
  for (const FileDescriptor& socket : listener_->sockets()) watched_.push_back({socket.get(), POLLIN, 0});
  thread_ = std::thread([this] { Run(); });
}

Acceptor::~Acceptor() {
  stopping_ = true;
  listener_->Shutdown();
  thread_.join();
}

void Acceptor::Run() {
  constexpr auto kBetweenWarnings = std::chrono::minutes(1);
  for (Clock::time_point next_warning; !stopping_;) {
    poll(watched_.data(), watched_.size(), /*timeout=*/-1);
    for (const pollfd& listener : watched_) {
      const absl::Status status = CatchOutOfMemory([&] { return Accept(listener.fd); }, Blame::kServer);
      if (status.ok() || stopping_) continue;
      if (Clock::now() >= next_warning) {
        next_warning = Clock::now() + kBetweenWarnings;
        CatchOutOfMemory([&] {
          LogWarning(Message(status) + "; new clients wait until that has passed");
        }).IgnoreError();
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
  absl::Status status = CatchOutOfMemory([&] { return handler_(listener, connection); }, Blame::kServer);
  if (!status.ok()) close(connection);
  return status;
}

}  // namespace replayring
