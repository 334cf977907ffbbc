// What both ends must agree on, or do first, to use gRPC.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace replayring {

// Each end pings an idle peer this often, and drops it if no answer comes in the time below. gRPC's defaults would
// leave a call hanging for hours on a host that has vanished.
inline constexpr int kKeepaliveMs = 10'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;

inline constexpr std::string_view kServiceName = "replayring.v1.ReplayService";

// Starts gRPC for the rest of the process's life. Fails in a forked child of a process that had done so.
absl::Status StartGrpc();

// Keeps gRPC from logging routine events, such as a server that stops, unless the user has asked for them. The
// setting is the process's, so it is for the executable and the Python module to make, and not for the library.
inline void QuietenGrpc() { setenv("GRPC_VERBOSITY", "ERROR", /*overwrite=*/0); }  // NOLINT(concurrency-mt-unsafe)

struct HostPort {
  std::string host;  // An IPv6 address keeps its brackets.
  int port = 0;

  bool loopback() const;
  std::string ToString() const;
};

absl::StatusOr<HostPort> ParseHostPort(std::string_view address);

}  // namespace replayring
