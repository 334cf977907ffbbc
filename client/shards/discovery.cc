#include "client/shards/discovery.h"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <optional>

namespace replayring {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList LookUp(const std::string& host, int family) {
  addrinfo hints{};
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  return {getaddrinfo(host.c_str(), nullptr, &hints, &found) == 0 ? found : nullptr, freeaddrinfo};
}

AddressList LookUp(const std::string& host) {
  AddressList list = LookUp(host, AF_INET);
  return list != nullptr ? std::move(list) : LookUp(host, AF_INET6);
}

std::string NameOf(const addrinfo& address, int flags) {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(address.ai_addr, address.ai_addrlen, name.data(), name.size(), nullptr, 0, flags);
  return name.data();
}

// By their numeric forms.
std::map<std::string, const addrinfo*> Distinct(const AddressList& list) {
  std::map<std::string, const addrinfo*> addresses;
  for (const addrinfo* each = list.get(); each != nullptr; each = each->ai_next) {
    addresses.emplace(NameOf(*each, NI_NUMERICHOST), each);
  }
  return addresses;
}

std::optional<std::string> OwnName(const std::string& number, const addrinfo& address) {
  std::string name = NameOf(address, NI_NAMEREQD);
  const AddressList again = LookUp(name, address.ai_family);
  if (const auto found = Distinct(again); found.size() == 1 && found.contains(number)) return name;
  return std::nullopt;
}

}  // namespace

std::vector<std::string> ResolveShards(const HostPort& address) {
  if (address.host.starts_with('[')) return {address.ToString()};
  const AddressList list = LookUp(address.host);
  const auto addresses = Distinct(list);
  if (addresses.size() == 1) return {address.ToString()};
  std::vector<std::string> shards;
  shards.reserve(addresses.size());
  for (const auto& [number, each] : addresses) {
    const std::string host = OwnName(number, *each).value_or(each->ai_family == AF_INET6 ? "[" + number + "]" : number);
    shards.push_back(HostPort{host, address.port}.ToString());
  }
  std::ranges::sort(shards,
                    [](const std::string& a, const std::string& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return shards;
}

std::string NameLoneShard(const HostPort& address) {
  const AddressList list = LookUp(address.host);
  const auto addresses = Distinct(list);
  if (addresses.size() != 1 || addresses.contains(address.host)) return address.ToString();
  const auto& [number, only] = *addresses.begin();
  return HostPort{OwnName(number, *only).value_or(address.host), address.port}.ToString();
}

}  // namespace replayring
