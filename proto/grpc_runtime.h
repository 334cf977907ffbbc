// What both ends must agree on, or do first, to use gRPC.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace replayring {

// A server pings an idle client this often, and drops it if no answer comes in the time below. gRPC's defaults would
// leave a call hanging for hours on a host that has vanished.
inline constexpr int kKeepaliveMs = 10'000;
inline constexpr int kKeepaliveTimeoutMs = 20'000;
// A client is quicker to give up on a connection that has gone silent, so that it has a new one well within its lease.
inline constexpr int kClientKeepaliveMs = 3'000;
inline constexpr int kClientKeepaliveTimeoutMs = 5'000;
// From gRPC 1.59 on, this and not the keepalive timeout bounds the wait for a ping's answer.
inline constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";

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
