#include <algorithm>
#include <set>

#include "client/connection.h"
#include "client/grpc/grpc_transport.h"
#include "client/shards/discovery.h"
#include "client/shards/sharded_transport.h"
#include "client/shm/shm_transport.h"
#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

absl::StatusOr<Wait> BeginConnecting(const ClientOptions& options) {
  if (options.transport != "auto" && options.transport != "grpc" && options.transport != "shm") {
    return InvalidArgument(R"(transport must be "auto", "grpc" or "shm", got {})", Quote(options.transport));
  }
  return MakeWait(options, options.connect_timeout);
}

absl::StatusOr<std::shared_ptr<Transport>> OpenServer(std::string_view address, const ClientOptions& options,
                                                      Wait& wait) {
  RR_ASSIGN_OR_RETURN(std::shared_ptr<Channel> channel, Channel::Open(address, options));
  if (options.transport == "grpc") {
    auto transport = std::make_shared<GrpcTransport>(std::move(channel));
    RR_RETURN_IF_ERROR(transport->Tables(wait).status());
    return transport;
  }
  auto transport = std::make_shared<ShmTransport>(std::move(channel), /*required=*/options.transport == "shm");
  RR_RETURN_IF_ERROR(transport->Probe(wait));
  return transport;
}

struct Probed {
  std::shared_ptr<Transport> transport;
  std::vector<uint64_t> runs;  // 0 for an address that is silent.
};

// `name` is the one that led to the addresses, if any did. Their certificates must have it.
ClientOptions ReachedThrough(const std::string& name, ClientOptions options) {
  const bool tls = options.tls || options.tls_ca || options.tls_cert;
  if (tls && !name.empty() && !name.starts_with('[') && !options.tls_server_name) options.tls_server_name = name;
  return options;
}

absl::StatusOr<Probed> ProbeShards(const std::vector<std::string>& addresses, const std::string& name,
                                   const ClientOptions& options, Wait& wait) {
  if (addresses.size() > kMaxShards) return InvalidArgument("at most {} shards, got {}", kMaxShards, addresses.size());
  std::vector<std::shared_ptr<Channel>> channels;
  for (const std::string& address : addresses) {
    RR_ASSIGN_OR_RETURN(channels.emplace_back(), Channel::Open(address, ReachedThrough(name, options)));
  }
  const auto transport = std::make_shared<ShardedTransport>(channels);
  RR_ASSIGN_OR_RETURN(std::vector<uint64_t> runs, transport->Probe(wait));
  return Probed{transport, std::move(runs)};
}

absl::StatusOr<Client> JoinShards(const Probed& shards, const ClientOptions& options) {
  if (options.transport == "shm") return InvalidArgument(R"(shards are reached over gRPC; use transport="auto")");
  const std::vector<std::string> addresses = shards.transport->addresses();
  for (size_t i = 0; i < addresses.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (addresses[i] == addresses[j] || (shards.runs[i] != 0 && shards.runs[i] == shards.runs[j])) {
        return InvalidArgument("shards {} ({}) and {} ({}) are the same server", j, addresses[j], i, addresses[i]);
      }
    }
  }
  return Connection::MakeClient(shards.transport, options);
}

}  // namespace

absl::StatusOr<Client> Connect(std::string_view address, const ClientOptions& options) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Client> {
    RR_ASSIGN_OR_RETURN(Wait wait, BeginConnecting(options));
    RR_ASSIGN_OR_RETURN(std::shared_ptr<Transport> server, OpenServer(address, options, wait));
    RR_ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(address));
    // One host may have several addresses too.
    RR_ASSIGN_OR_RETURN(const std::vector<std::string> addresses,
                        ResolveShards(parsed, /*name_a_lone_one=*/false, wait));
    if (addresses.size() > 1) {
      RR_ASSIGN_OR_RETURN(const Probed shards, ProbeShards(addresses, parsed.host, options, wait));
      std::set<uint64_t> servers(shards.runs.begin(), shards.runs.end());
      const bool some_silent = servers.erase(0) > 0;
      if (servers.size() > 1) return JoinShards(shards, options);
      if (some_silent) {
        LogWarning(
            fmt::format("{} has {} addresses, but only one server answers, and is used alone; if they are shards, "
                        "give the name as a list of one",
                        address, addresses.size()));
      }
    }
    return Connection::MakeClient(std::move(server), options);
  });
}

absl::StatusOr<Client> ConnectShards(const std::vector<std::string>& addresses, const ClientOptions& options) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Client> {
    RR_ASSIGN_OR_RETURN(Wait wait, BeginConnecting(options));
    if (addresses.empty()) return InvalidArgument("the list of addresses is empty");
    std::vector<std::string> shards = addresses;
    std::string name;
    if (addresses.size() == 1) {
      RR_ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(addresses[0]));
      name = parsed.host;
      for (;;) {
        RR_ASSIGN_OR_RETURN(shards, ResolveShards(parsed, /*name_a_lone_one=*/true, wait));
        if (!shards.empty()) break;
        RR_RETURN_IF_ERROR(wait.Pause({fmt::format("the name {} is unknown", Quote(name)), /*server_lost=*/true}));
      }
      if (shards.size() == 1) {
        RR_ASSIGN_OR_RETURN(std::shared_ptr<Transport> server,
                            OpenServer(shards[0], ReachedThrough(name, options), wait));
        return Connection::MakeClient(std::move(server), options);
      }
    }
    RR_ASSIGN_OR_RETURN(const Probed probed, ProbeShards(shards, name, options, wait));
    return JoinShards(probed, options);
  });
}

}  // namespace replayring
