#include "server/listener.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/fork_set.h"
#include "core/os/open_descriptors.h"

namespace replayring {
namespace {

// Returns 0, or an errno.
int ListenOn(const SocketAddress& address, FileDescriptor& listener) {
  const int yes = 1;
  const int no = 0;
  listener = FileDescriptor(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener.valid()) return errno;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));  // The last run's connections may linger.
  if (address.family() == AF_INET6) setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no));
  return bind(listener.get(), address.get(), address.size) == 0 && listen(listener.get(), SOMAXCONN) == 0 ? 0 : errno;
}

}  // namespace

struct Listener::ForkSteps {
  using Item = const Listener*;
  static void Before(Item /*listener*/) {}
  static void InParent(Item /*listener*/) {}

  // The numbers stay taken, because the libraries that own them may yet close them.
  static void InChild(Item listener) {
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    ForEachOpenDescriptor([&](int fd) {
      const std::optional<SocketAddress> own = SocketAddress::OwnEnd(fd);
      int type = 0;
      socklen_t size = sizeof(type);
      if (!own || getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_STREAM) return;
      for (const SocketAddress& address : listener->addresses_) {
        if (own->port() == address.port() && (address.wildcard() || own->ip() == address.ip()))
          dup3(nothing, fd, O_CLOEXEC);
      }
    });
    close(nothing);
  }
};

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const HostPort& address) {
  constexpr int kTriesForAFreePort = 16;  // One that is free at the first address may be taken at the second.
  std::vector<SocketAddress> addresses = Resolve(address);
  if (addresses.empty()) return FailedPrecondition("cannot listen on {}: the host is unknown", address.ToString());
  if (addresses.front().wildcard()) {
    addresses = {Resolve({"[::]", address.port}).at(0), Resolve({"0.0.0.0", address.port}).at(0)};
  }
  for (int tries = 1;; ++tries) {
    std::unique_ptr<Listener> listener(new Listener);
    const int error = listener->ListenOnAll(addresses);
    if (error == 0) {
      ForkSet<ForkSteps>::Add(listener.get());
      return listener;
    }
    if (error == EADDRINUSE && address.port == 0 && tries < kTriesForAFreePort) continue;
    return FailedPrecondition("cannot listen on {}: {}", address.ToString(),
                              error == EADDRINUSE      ? "the port is in use"
                              : error == EADDRNOTAVAIL ? "the host is not this machine"
                                                       : std::generic_category().message(error));
  }
}

// An address that this machine lacks is skipped. Any other failure counts: if another server had one of the addresses,
// clients would reach either of the two.
int Listener::ListenOnAll(const std::vector<SocketAddress>& addresses) {
  for (SocketAddress address : addresses) {
    if (!sockets_.empty()) address.set_port(port());
    FileDescriptor socket;
    const int error = ListenOn(address, socket);
    if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT) continue;
    if (error != 0) return error;
    addresses_.push_back(SocketAddress::OwnEnd(socket.get()).value_or(address));
    sockets_.push_back(std::move(socket));
    if (address.wildcard()) break;  // An IPv6 socket takes IPv4 too.
  }
  return sockets_.empty() ? EADDRNOTAVAIL : 0;
}

Listener::~Listener() {
  Shutdown();  // A child that has only just been forked may still have the sockets.
  ForkSet<ForkSteps>::Remove(this);
}

void Listener::Shutdown() const {
  for (const FileDescriptor& socket : sockets_) shutdown(socket.get(), SHUT_RDWR);
}

}  // namespace replayring
