#include "client/grpc/link_watch.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

#include "core/os/file_descriptor.h"
#include "core/os/open_descriptors.h"

namespace replayring {
namespace {

// A ping is due after three of them. The client then has a new connection well within its writers' leases.
constexpr double kDeadAfterSeconds = 8;
constexpr double kBusyForSeconds = 1;
// How slowly a tunnel may pass requests on, and for how long at most.
constexpr double kSlowestBytesPerSecond = 64 << 10;
constexpr double kMostSecondsInTunnel = 60;
// The kernel of a frozen server acknowledges pings too, but they never add up to this.
constexpr uint64_t kLeastDeliveredBytes = 4096;
constexpr double kSecondsBetweenChecks = 0.2;

int NewKeepaliveTimeout() {
  static std::atomic<unsigned> count = 0;
  return 600'001 + static_cast<int>(count++ % 100'000);
}

}  // namespace

LinkWatch::LinkWatch() : keepalive_timeout_ms_(NewKeepaliveTimeout()) {}

bool LinkWatch::IsOurs(int socket) const {
  int timeout = 0;
  socklen_t size = sizeof(timeout);
  return getsockopt(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &timeout, &size) == 0 && timeout == keepalive_timeout_ms_;
}

void LinkWatch::Check() {
  const MutexLock lock(mutex_);
  const double elapsed = ToSeconds(Clock::now() - checked_at_);
  if (elapsed < kSecondsBetweenChecks) return;
  checked_at_ = Clock::now();
  busy_ = false;
  if (!IsOurs(socket_))
    ForEachOpenDescriptor([&](int fd) ABSL_NO_THREAD_SAFETY_ANALYSIS { socket_ = IsOurs(fd) ? fd : socket_; });
  tcp_info info = {};
  socklen_t size = sizeof(info);
  // Where the kernel keeps no counts, the long keepalive timeout is all there is.
  if (!IsOurs(socket_) || getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      info.tcpi_bytes_received == 0)
    return;

  if (info.tcpi_bytes_received != received_ || info.tcpi_bytes_acked - delivered_ >= kLeastDeliveredBytes) {
    received_ = info.tcpi_bytes_received;
    delivered_ = info.tcpi_bytes_acked;
    silent_seconds_ = 0;
  } else {
    silent_seconds_ += std::min(elapsed, 2 * kSecondsBetweenChecks);  // This process may have been the one to pause.
  }
  // Packets that nobody acknowledges have not even reached a tunnel.
  const double excused = info.tcpi_retransmits > 0 ? 0
                                                   : std::min(static_cast<double>(unanswered_) / kSlowestBytesPerSecond,
                                                              kMostSecondsInTunnel);
  busy_ = silent_seconds_ < excused + kBusyForSeconds;
  if (silent_seconds_ < excused + kDeadAfterSeconds) return;
  const FileDescriptor own(fcntl(socket_, F_DUPFD_CLOEXEC, 0));  // Its number cannot go to another socket meanwhile.
  if (IsOurs(own.get())) shutdown(own.get(), SHUT_RDWR);
  silent_seconds_ = 0;
}

bool LinkWatch::IsBusy() {
  const MutexLock lock(mutex_);
  return busy_;
}

}  // namespace replayring
