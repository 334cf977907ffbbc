#include "wire/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <regex>

#include "absl/strings/match.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

std::optional<SocketAddress> EndOf(int socket, decltype(&getsockname) ask) {
  SocketAddress address;
  if (ask(socket, reinterpret_cast<sockaddr*>(&address.storage), &address.size) != 0) return std::nullopt;
  return address.family() == AF_INET || address.family() == AF_INET6 ? std::optional(address) : std::nullopt;
}

template <typename Form>
Form As(const SocketAddress& address) {
  Form form;
  std::memcpy(&form, &address.storage, sizeof(form));
  return form;
}

template <typename Form>
SocketAddress From(const Form& form) {
  SocketAddress address{.size = sizeof(form)};
  std::memcpy(&address.storage, &form, sizeof(form));
  return address;
}

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

}  // namespace

bool HostPort::loopback() const {
  in_addr ipv4{};
  if (inet_pton(AF_INET, host.c_str(), &ipv4) == 1) return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return host == "[::1]" || absl::EqualsIgnoreCase(host, "localhost");
}

std::string HostPort::ToString() const { return fmt::format("{}:{}", host, port); }

absl::StatusOr<HostPort> ParseHostPort(std::string_view address) {
  constexpr int kLastPort = 65535;
  const std::regex form(R"(([\w.-]+|\[[\w:.%]+\]):(\d{1,5}))");
  std::match_results<std::string_view::const_iterator> parts;
  if (std::ssize(address) > kMaxNameBytes || !std::regex_match(address.begin(), address.end(), parts, form) ||
      std::stoi(parts[2]) > kLastPort) {
    return InvalidArgument("expected an address of the form HOST:PORT, such as 127.0.0.1:7373, got {}", Quote(address));
  }
  return HostPort{parts[1], std::stoi(parts[2])};
}

std::optional<SocketAddress> SocketAddress::OwnEnd(int socket) { return EndOf(socket, getsockname); }

std::optional<SocketAddress> SocketAddress::OtherEnd(int socket) { return EndOf(socket, getpeername); }

int SocketAddress::port() const { return ntohs(As<sockaddr_in>(*this).sin_port); }

void SocketAddress::set_port(int port) {
  auto form = As<sockaddr_in>(*this);
  form.sin_port = htons(port);
  std::memcpy(&storage, &form, sizeof(form));
}

std::string_view SocketAddress::ip() const {
  const char* const bytes = reinterpret_cast<const char*>(&storage);
  if (family() == AF_INET) return {bytes + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)};
  return {bytes + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)};
}

SocketAddress SocketAddress::Unmapped() const {
  const auto ipv6 = As<sockaddr_in6>(*this);
  if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr)) return *this;
  return From(sockaddr_in{AF_INET, ipv6.sin6_port, {ipv6.sin6_addr.s6_addr32[3]}, {}});
}

HostPort SocketAddress::ToHostPort() const {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(get(), size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  return {family() == AF_INET6 ? fmt::format("[{}]", host.data()) : host.data(), port()};
}

std::vector<SocketAddress> Resolve(const HostPort& address, bool numeric) {
  if (absl::EqualsIgnoreCase(address.host, "localhost")) {
    const uint16_t port = htons(address.port);
    return {From(sockaddr_in{AF_INET, port, {htonl(INADDR_LOOPBACK)}, {}}),
            From(sockaddr_in6{AF_INET6, port, 0, in6addr_loopback, 0})};
  }
  const bool bracketed = address.host.starts_with('[');
  const std::string host = bracketed ? address.host.substr(1, address.host.size() - 2) : address.host;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = numeric || bracketed ? AI_NUMERICHOST : 0;
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(address.port).c_str(), &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(first, freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    SocketAddress next{.size = each->ai_addrlen};
    std::memcpy(&next.storage, each->ai_addr, each->ai_addrlen);
    if (std::ranges::count(found, next.ip(), &SocketAddress::ip) == 0) found.push_back(next);
  }
  return found;
}

}  // namespace replayring
