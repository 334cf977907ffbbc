// From one DNS name to the shards behind it.
#pragma once

#include <string>
#include <vector>

#include "core/base/wait.h"
#include "wire/address.h"

namespace replayring {

// "HOST:PORT" for each IPv4 address of the host, or else for each IPv6 one, in natural order. An address that has a
// name of its own goes by that, as a pod keeps its name but not its address. Empty if the name is unknown.
//
// A lone address goes by the given name, unless `name_a_lone_one` says that this may later lead to other shards.
absl::StatusOr<std::vector<std::string>> ResolveShards(const HostPort& address, bool name_a_lone_one, Wait& wait);

}  // namespace replayring
