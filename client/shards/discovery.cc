#include "client/shards/discovery.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "client/grpc/name_lookup.h"

namespace replayring {
namespace {

// A host's IPv6 addresses usually lead to the same servers as its IPv4 ones.
std::vector<SocketAddress> OfOneFamily(std::vector<SocketAddress> addresses) {
  if (std::ranges::count(addresses, AF_INET, &SocketAddress::family) > 0) {
    std::erase_if(addresses, [](const SocketAddress& address) { return address.family() != AF_INET; });
  }
  return addresses;
}

// The name that leads to this address alone, if there is one.
std::optional<HostPort> OwnName(const SocketAddress& address) {
  std::array<char, NI_MAXHOST> name{};
  if (getnameinfo(address.get(), address.size, name.data(), name.size(), nullptr, 0, NI_NAMEREQD) != 0)
    return std::nullopt;
  HostPort named{name.data(), address.port()};
  const std::vector<SocketAddress> again = OfOneFamily(Resolve(named));
  if (again.size() == 1 && again[0].ip() == address.ip()) return named;
  return std::nullopt;
}

std::vector<std::string> LookUpShards(const HostPort& address, bool name_a_lone_one) {
  const std::vector<SocketAddress> found = OfOneFamily(Resolve(address));
  if (found.size() == 1) return {(name_a_lone_one ? OwnName(found[0]).value_or(address) : address).ToString()};
  std::vector<std::string> shards;
  shards.reserve(found.size());
  for (const SocketAddress& each : found) shards.push_back(OwnName(each).value_or(each.ToHostPort()).ToString());
  std::ranges::sort(shards,
                    [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return shards;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ResolveShards(const HostPort& address, bool name_a_lone_one, Wait& wait) {
  if (!Resolve(address, /*numeric=*/true).empty()) return std::vector{address.ToString()};
  return AwaitLookup(StartLookup([=] { return LookUpShards(address, name_a_lone_one); }), address.host, wait);
}

}  // namespace replayring
