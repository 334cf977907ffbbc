// A server inside the caller's process.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/access.h"
#include "replayring/client.h"
#include "replayring/table.h"

namespace replayring {

class Database;

struct ServerOptions {
  std::string address = "127.0.0.1:0";  // Port 0 picks a free one.
  // Bytes for tables and published weights. Default: up to 80% of the cgroup's limit or of the machine's memory.
  std::optional<int64_t> memory_limit = {};
  std::optional<int64_t> threads = {};  // One gather or append uses this many. Default: all usable CPUs.
  double lease_timeout = 30;            // Seconds of silence after which a remote writer loses its environments.
  // Without tokens or tls_client_ca, a server listens on loopback and serves only its own user and root. This lifts
  // both limits: anyone who reaches the port can then read, write and delete.
  bool allow_unauthenticated = false;
  // The Unix socket through which learners on this host get shared memory. Default: a new name in /tmp.
  std::optional<std::string> shm_socket = {};
  // Who may use that socket: the server's "user", its "group" too, "all", or "none" for no socket.
  std::string shm_access = "user";

  // The server starts from this folder's newest whole checkpoint, and saves there: on request, on a timer, when it
  // stops, and when the process exits or gets a signal that would end it.
  std::optional<std::string> checkpoint_dir = {};
  double checkpoint_interval = 600;  // Seconds, or 0 for no timer.
  int64_t checkpoint_keep = 3;       // This many checkpoints without a name are kept.
  // The checkpoint to start from instead of the newest: a name in checkpoint_dir, or a path.
  std::optional<std::string> restore = {};

  // If there is any token, every request needs one. They come from here, from the file's lines of `ROLE: TOKEN`, and
  // from REPLAYRING_ACTOR_TOKEN, REPLAYRING_LEARNER_TOKEN and REPLAYRING_ADMIN_TOKEN.
  std::vector<Token> tokens = {};
  std::optional<std::string> token_file = {};
  // Paths of PEM files. With the last, a client needs a certificate from one of its authorities.
  std::optional<std::string> tls_cert = {};
  std::optional<std::string> tls_key = {};
  std::optional<std::string> tls_client_ca = {};

  // This limits the streams and shared-memory connections. A writer has one, and a learner a few.
  int64_t max_connections = 16384;
  // Bytes for batches and appends in transit. Default: the memory that the tables leave.
  std::optional<int64_t> transit_limit = {};

  // Start() calls this often while it restores. True ends the start as Cancelled.
  std::function<bool()> interrupted = {};

  // "HOST:PORT" on which to serve Prometheus metrics, over plain HTTP.
  std::optional<std::string> metrics_address = {};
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
  const std::optional<std::string>& metrics_address() const;
  // A client on the local transport: no sockets, and no copy after the gather. It may do anything, unless it is
  // given a token.
  absl::StatusOr<Client> client(const ClientOptions& options = {}) const {
    return internal::ConnectLocal(database(), options);
  }

  // Fails the requests that wait, saves if there is a checkpoint_dir, and frees the tables. Batches already delivered
  // stay valid. The error is that of the save. Later calls do nothing.
  absl::Status Shutdown();
  // Calls Shutdown(), and logs its error.
  void Stop();

 private:
  class Impl;
  explicit Server(std::shared_ptr<Impl> impl);
  std::shared_ptr<Database> database() const;

  std::shared_ptr<Impl> impl_;
};

}  // namespace replayring
