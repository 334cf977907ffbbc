// The subcommands of `replayring`. Each prints its result, and leaves an error for main() to print.
#pragma once

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "server/config/config.h"

namespace replayring {

// A flag that is given wins over the config file.
struct ServeFlags {
  std::optional<std::string> config;
  std::optional<std::string> listen;
  std::optional<std::string> metrics_listen;
  std::optional<std::string> memory_limit;
  std::optional<int64_t> threads;
  std::optional<std::string> shm_socket;
  std::optional<std::string> shm_access;
  std::optional<std::string> checkpoint_dir;
  std::optional<std::string> checkpoint_interval;
  std::optional<std::string> restore;
  std::optional<std::string> token_file;
  std::optional<std::string> tls_cert;
  std::optional<std::string> tls_key;
  std::optional<std::string> tls_client_ca;
  std::optional<int64_t> checkpoint_keep;
  bool allow_unauthenticated = false;
  std::string log_level = "info";
};

struct RemoteFlags {
  std::string address = std::string(kDefaultAddress);
  std::optional<double> timeout;
  ClientOptions access;

  ClientOptions ToOptions() const {
    constexpr double kDefaultSeconds = 3;
    ClientOptions options = access;
    options.transport = "grpc";
    options.timeout = timeout.value_or(kDefaultSeconds);
    return options;
  }
};

struct TopFlags {
  std::string interval = "1s";
  std::optional<int64_t> count;
  std::optional<std::string> table;
};

// Serves until SIGINT, SIGTERM or SIGHUP.
absl::Status Serve(const ServeFlags& flags);
absl::Status TakeCheckpoint(const RemoteFlags& flags, const std::optional<std::string>& name);
absl::Status PrintInfo(const RemoteFlags& flags, bool json);
absl::Status Top(const RemoteFlags& remote, const TopFlags& flags);
absl::Status PrintHealth(const RemoteFlags& flags);

}  // namespace replayring
