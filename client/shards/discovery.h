// From one DNS name to the shards behind it.
#pragma once

#include <string>
#include <vector>

#include "proto/grpc_runtime.h"

namespace replayring {

// "HOST:PORT" for each IPv4 address of the host, or else for each IPv6 one, in natural order. An address that has a
// name of its own goes by that, as a pod keeps its name but not its address. Empty if the name is unknown.
std::vector<std::string> ResolveShards(const HostPort& address);

// For a name with one address: that one's own name if it has any, because the given one may later lead to other shards.
std::string NameLoneShard(const HostPort& address);

}  // namespace replayring
