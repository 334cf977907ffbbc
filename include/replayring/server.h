// A server inside the caller's process.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/client.h"
#include "replayring/table.h"

namespace replayring {

class Database;

struct ServerOptions {
  std::string address = "127.0.0.1:0";  // Port 0 picks a free one.
  // Bytes for tables and published weights. Default: 80% of the cgroup's limit or of the machine's memory.
  std::optional<int64_t> memory_limit = {};
  std::optional<int64_t> threads = {};  // For one gather or append. Default: the CPUs that the process may use.
  double lease_timeout = 30;            // Seconds of silence after which a remote writer loses its environments.
  // Needed to listen beyond loopback, where anyone who reaches the port can read, write and delete.
  bool allow_unauthenticated = false;
  // The Unix socket through which learners on this host get shared memory. Default: a new name in /tmp.
  std::optional<std::string> shm_socket = {};
  // Who may use that socket: the server's "user", its "group" too, "all", or "none" for no socket.
  std::string shm_access = "user";
};

namespace internal {
absl::StatusOr<Client> ConnectLocal(std::shared_ptr<Database> database, const ClientOptions& options);
}  // namespace internal

// Owns tables and serves them over gRPC and shared memory until it is stopped or destroyed. Thread-safe.
class Server {
 public:
  static absl::StatusOr<Server> Start(const std::vector<Table>& tables, const ServerOptions& options = {});

  Server(Server&&) = default;
  Server& operator=(Server&&) = default;
  ~Server() = default;

  // "HOST:PORT", with the port that was really bound.
  const std::string& address() const;
  // A client on the local transport: no sockets, and no copy after the gather.
  absl::StatusOr<Client> client(const ClientOptions& options = {}) const {
    return internal::ConnectLocal(database(), options);
  }

  // Fails the requests that wait and frees the tables. Batches already delivered stay valid.
  void Stop();

 private:
  class Impl;
  explicit Server(std::shared_ptr<Impl> impl);
  std::shared_ptr<Database> database() const;

  std::shared_ptr<Impl> impl_;
};

}  // namespace replayring
