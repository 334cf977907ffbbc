// The subcommands of `replayring`. Each prints its result, and leaves an error for main() to print.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/config.h"

namespace replayring {

// A flag that is given wins over the config file.
struct ServeFlags {
  std::optional<std::string> config;
  std::optional<std::string> listen;
  std::optional<std::string> memory_limit;
  std::optional<int64_t> threads;
  std::optional<std::string> shm_socket;
  std::optional<std::string> shm_access;
  bool allow_unauthenticated = false;
  std::string log_level = "info";
};

struct RemoteFlags {
  std::string address = std::string(kDefaultAddress);
  double timeout = 3;
};

// Serves until SIGINT or SIGTERM.
absl::Status Serve(const ServeFlags& flags);
absl::Status PrintInfo(const RemoteFlags& flags);
absl::Status PrintHealth(const RemoteFlags& flags);

}  // namespace replayring
