// The entry point for actors and learners.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "replayring/array.h"
#include "replayring/batch.h"
#include "replayring/stream.h"
#include "replayring/table.h"
#include "replayring/timeout.h"
#include "replayring/writer.h"

namespace replayring {

class Connection;

struct ClientOptions {
  // "grpc", "shm", or "auto" for shared memory where it works. Server::client() ignores it.
  std::string transport = "auto";
  Timeout timeout = Timeout::Forever();  // For calls that give none.
  // Asked about twenty times a second on a thread that waits, with no lock held. True ends the call as Cancelled.
  std::function<bool()> interrupted = {};
};

struct SampleOptions {
  int64_t batch_size = 0;
  int64_t length = 1;
  Boundary boundary = Boundary::kEpisode;
  std::vector<std::string> fields = {};  // Leaves, or groups such as "obs". None means all.
  bool time_major = false;
  std::optional<uint64_t> seed = {};
  Arrays out = {};  // The caller's arrays, with any strides, for some or all of the fields.
  Timeout timeout = {};
};

struct ReadOptions {
  int64_t length = 1;
  std::vector<std::string> fields = {};
  bool time_major = false;
  Arrays out = {};
  Timeout timeout = {};
};

struct StreamOptions {
  int64_t batch_size = 0;
  int64_t length = 1;
  Boundary boundary = Boundary::kEpisode;
  std::vector<std::string> fields = {};
  bool time_major = false;
  std::optional<uint64_t> seed = {};
  int64_t prefetch = 2;  // Batches drawn ahead; with 0, each is drawn when it is asked for.
  Timeout timeout = {};  // For each batch.
};

// One published version of a set of arrays.
struct Weights {
  int64_t version = 0;
  Arrays arrays;
};

// A handle to one server. Thread-safe; copies share the connection.
//
// A wait that runs out is DeadlineExceeded and says what it waited for. Calls ride out a lost server for their
// timeout, or for 30 seconds if that is Forever(), and are then Unavailable. In a forked child every call is
// FailedPrecondition.
class Client {
 public:
  explicit Client(std::shared_ptr<Connection> connection) : connection_(std::move(connection)) {}

  // How batches arrive: "grpc", "shm" or "local".
  std::string_view transport() const;

  // Does nothing if an equal table exists; FailedPrecondition if a different one has the name.
  absl::Status CreateTable(const Table& table, Timeout timeout = {}) const;
  absl::Status DeleteTable(std::string_view table, Timeout timeout = {}) const;
  // Empties the rings. Leases and step numbers carry on.
  absl::Status Clear(std::string_view table, Timeout timeout = {}) const;
  // The tables' names, sorted.
  absl::StatusOr<std::vector<std::string>> Tables(Timeout timeout = {}) const;
  absl::StatusOr<TableInfo> Info(std::string_view table, Timeout timeout = {}) const;

  // Leases the `count` lowest free environments.
  absl::StatusOr<Writer> NewWriter(std::string_view table, int64_t count, Timeout timeout = {}) const;
  // Leases the listed environments.
  absl::StatusOr<Writer> NewWriterFor(std::string_view table, const std::vector<int64_t>& envs,
                                      Timeout timeout = {}) const;

  // Draws uniformly, with replacement, from all eligible starts. Waits while there is none.
  absl::StatusOr<Batch> Sample(std::string_view table, const SampleOptions& options) const;
  // The slices that begin at step starts[i] of envs[i]. NotFound if a step is overwritten or not yet written.
  absl::StatusOr<Batch> Read(std::string_view table, std::span<const int64_t> envs, std::span<const int64_t> starts,
                             const ReadOptions& options = {}) const;
  absl::StatusOr<BatchStream> Stream(std::string_view table, const StreamOptions& options) const;

  // Replaces the arrays published under `name`, and returns their version, counted from 1.
  absl::StatusOr<int64_t> Publish(std::string_view name, const Arrays& arrays, Timeout timeout = {}) const;
  // Waits for a version above `newer_than`, and returns the caller's own copy of the newest.
  absl::StatusOr<Weights> Fetch(std::string_view name, int64_t newer_than = 0, Timeout timeout = {}) const;

  // Closes this client's writers and streams, and ends the calls that wait in other threads. Returns the first
  // error of a writer. Merely dropping the client leaves its writers and streams working.
  absl::Status Close(Timeout timeout = {}) const;

 private:
  std::shared_ptr<Connection> connection_;
};

// Connects to "HOST:PORT". Like any other call, it rides out a server that isn't there yet.
absl::StatusOr<Client> Connect(std::string_view address, const ClientOptions& options = {});

}  // namespace replayring
