// What both ends must agree on, or do first, to use gRPC.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace replayring {

// A server pings an idle client this often, and drops it if no answer comes in the time below. gRPC's defaults would
// leave a call hanging for hours on a host that has vanished. On a slow link, a ping waits behind the batch that was
// sent before it, which is why the time is long.
inline constexpr int kKeepaliveMs = 10'000;
inline constexpr int kKeepaliveTimeoutMs = 45'000;
// From gRPC 1.59 on, this and not the keepalive timeout bounds the wait for a ping's answer.
inline constexpr const char* kPingTimeoutArgument = "grpc.http2.ping_timeout_ms";

// How long a server holds the batches that a learner has taken from queues, after that learner's last connection ends.
inline constexpr double kSecondsToReconnect = 3;

// The trailer on an error that the server itself has decided on, and not gRPC or a proxy on its behalf.
inline constexpr const char* kVerdictTrailer = "replayring-verdict";
inline constexpr std::string_view kServiceName = "replayring.v1.ReplayService";

// Starts gRPC for the rest of the process's life. Fails in a forked child of a process that had done so.
absl::Status StartGrpc();

// Keeps gRPC from logging routine events, such as a server that stops, unless the user has asked for them. The
// setting is the process's, so it is for the executable and the Python module to make, and not for the library.
inline void QuietenGrpc() { setenv("GRPC_VERBOSITY", "ERROR", /*overwrite=*/0); }  // NOLINT(concurrency-mt-unsafe)

}  // namespace replayring
