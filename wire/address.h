// Network addresses, as users write them and as the system has them.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace replayring {

struct HostPort {
  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;

  bool loopback() const;
  std::string ToString() const;
};

absl::StatusOr<HostPort> ParseHostPort(std::string_view address);

struct SocketAddress {
  // The two ends of a socket. Empty if it is not an internet socket, or has no such end.
  static std::optional<SocketAddress> OwnEnd(int socket);
  static std::optional<SocketAddress> OtherEnd(int socket);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }
  int port() const;
  void set_port(int port);
  // The 4 or 16 bytes of the IP address, in network order.
  std::string_view ip() const;
  bool wildcard() const { return ip().find_first_not_of('\0') == std::string_view::npos; }
  // An IPv6 socket shows an IPv4 address as ::ffff:a.b.c.d. This gives the plain one.
  SocketAddress Unmapped() const;
  // With the host as a number.
  HostPort ToHostPort() const;

  sockaddr_storage storage = {};
  socklen_t size = sizeof(storage);
};

// The host's addresses as other programs find them, best first. "localhost" is always both loopback addresses. Empty if
// the name is unknown, or with `numeric` if it is a name at all. Without `numeric`, it may block for a long time.
std::vector<SocketAddress> Resolve(const HostPort& address, bool numeric = false);

}  // namespace replayring
