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
  Timeout timeout = Timeout::Forever();  // This applies to every call that gives no timeout of its own.
  // A thread that waits calls this about twenty times a second, with no lock held. True ends the wait as Cancelled.
  std::function<bool()> interrupted = {};

  // The token, or a file that holds just that. Default: REPLAYRING_TOKEN, or REPLAYRING_TOKEN_FILE.
  std::optional<std::string> token = {};
  std::optional<std::string> token_file = {};
  // Any of these turns TLS on. The next three are paths of PEM files.
  bool tls = false;
  std::optional<std::string> tls_ca = {};  // Who may vouch for the server. Default: the system's authorities.
  std::optional<std::string> tls_cert = {};
  std::optional<std::string> tls_key = {};
  // The server's certificate must have this name. Default: the address's host.
  std::optional<std::string> tls_server_name = {};

  Timeout connect_timeout = {};  // Connect() itself waits this long. Default: `timeout`.
  // This is called, on the thread that made the call, about a likely mistake in the data. By default that is logged.
  std::function<void(const std::string& message)> warn = {};
  // For bindings to other languages, in which a call can still fail after it has left this library. Slices from a queue
  // then go back to it unless you call Drawn::Confirm() on their batch.
  bool confirm_by_hand = false;
};

// With a named sampler, a length, boundary or n_step that is left out is the sampler's, and one that contradicts it
// is refused.
struct SampleOptions {
  int64_t batch_size = 0;
  std::optional<int64_t> length = {};     // Default: 1.
  std::optional<Boundary> boundary = {};  // Default: kEpisode.
  std::string sampler = {};               // Without a name, the draw is uniform.
  // Lets a queue give fewer slices than batch_size. With 0, the call never waits.
  std::optional<int64_t> min_batch_size = {};
  std::vector<std::string> fields = {};  // These name fields, or groups such as "obs". Empty means all.
  bool time_major = false;               // Arrays are [T, B, ...] rather than [B, T, ...].
  std::vector<Stack> stack = {};
  std::optional<uint64_t> seed = {};
  // Sample() fills these arrays, which may have any strides, with some or all of the fields. A stream refuses them.
  Arrays out = {};
  // A stream draws this many batches ahead; with 0, it draws each when it is asked for. Default: 2, and for a queue 0.
  // Sample() refuses it.
  std::optional<int64_t> prefetch = {};
  Timeout timeout = {};
};

// Each option means what it does in SampleOptions.
struct ReadOptions {
  int64_t length = 1;
  std::vector<std::string> fields = {};
  bool time_major = false;
  std::vector<Stack> stack = {};
  Arrays out = {};
  Timeout timeout = {};
};

struct TransitionOptions {
  int64_t batch_size = 0;
  std::optional<int64_t> n_step = {};  // Default: 1.
  double gamma = 0.99;
  std::string reward = "reward";  // The field or group to sum. It is in the batch whatever `fields` says.
  std::string sampler = {};
  std::vector<std::string> fields = {};
  std::vector<Stack> stack = {};
  std::optional<uint64_t> seed = {};
  std::optional<int64_t> prefetch = {};  // This is only for a stream, as in SampleOptions.
  Timeout timeout = {};
};

// A stream takes the same options as a single draw. Its timeout applies to each batch.
using StreamOptions = SampleOptions;
using TransitionStreamOptions = TransitionOptions;

struct PriorityOptions {
  std::string sampler = {};  // May be left out if the table has just one prioritized sampler.
  Timeout timeout = {};
};

// Says what an update does with a stored value. Where slices overlap, the last one wins, or all are added in order.
enum class Reduce : uint8_t { kReplace, kAdd };

struct UpdateOptions {
  int64_t offset = 0;  // The values begin at this row of each slice.
  Reduce reduce = Reduce::kReplace;
  Timeout timeout = {};
};

// One published version of a set of arrays.
struct Weights {
  int64_t version = 0;
  Arrays arrays;
  // If the names do not show how Python had nested the arrays, this says so, as JSON. It travels as a uint8 array
  // called kStructureName.
  std::string structure = {};
  static constexpr std::string_view kStructureName = "replayring.structure";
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
  // The servers' addresses, in the order of their environment ids. The local transport has none.
  const std::vector<std::string>& shards() const;

  // Does nothing if an equal table exists; FailedPrecondition if a different one has the name.
  absl::Status CreateTable(const Table& table, Timeout timeout = {}) const;
  absl::Status DeleteTable(std::string_view table, Timeout timeout = {}) const;
  // Empties the rings and queues, and resets the limiter. Leases and step numbers carry on.
  absl::Status Clear(std::string_view table, Timeout timeout = {}) const;
  // The tables' names, sorted.
  absl::StatusOr<std::vector<std::string>> Tables(Timeout timeout = {}) const;
  absl::StatusOr<TableInfo> Info(std::string_view table, Timeout timeout = {}) const;

  // Leases the `count` lowest free environments.
  absl::StatusOr<Writer> NewWriter(std::string_view table, int64_t count, Timeout timeout = {}) const;
  // Leases the listed environments.
  absl::StatusOr<Writer> NewWriterFor(std::string_view table, const std::vector<int64_t>& envs,
                                      Timeout timeout = {}) const;

  // Draws from a named sampler, or else uniformly, with replacement, from all eligible starts. Waits while there is
  // none, or while the limiter says so.
  absl::StatusOr<Batch> Sample(std::string_view table, const SampleOptions& options) const;
  // The slices that begin at step starts[i] of envs[i]. NotFound if a step is overwritten or not yet written.
  absl::StatusOr<Batch> Read(std::string_view table, std::span<const int64_t> envs, std::span<const int64_t> starts,
                             const ReadOptions& options = {}) const;
  absl::StatusOr<BatchStream> Stream(std::string_view table, const StreamOptions& options) const;
  // A transition starts at a row that is not last, and has n_step more rows of its episode, or its end, stored.
  absl::StatusOr<Transitions> SampleTransitions(std::string_view table, const TransitionOptions& options) const;
  absl::StatusOr<TransitionStream> StreamTransitions(std::string_view table,
                                                     const TransitionStreamOptions& options) const;

  // Both apply once and whole, and are visible to every later request. They skip, and count in
  // TableInfo::stale_updates, an id whose steps are gone or that is from another table or server run.
  //
  // `priorities` are [B] or one number, finite and not negative.
  absl::Status UpdatePriorities(std::string_view table, std::span<const SliceId> ids, const Array& priorities,
                                const PriorityOptions& options = {}) const;
  // `values` are [B, T', ...], and are converted like a writer's. Padded and overwritten rows are skipped.
  absl::Status Update(std::string_view table, std::span<const SliceId> ids, const Arrays& values,
                      const UpdateOptions& options = {}) const;

  // Replaces the arrays published under `name`, and returns their version, counted from 1.
  absl::StatusOr<int64_t> Publish(std::string_view name, const Arrays& arrays, Timeout timeout = {}) const;
  // Waits for a version above `newer_than`, and returns the caller's own copy of the newest.
  absl::StatusOr<Weights> Fetch(std::string_view name, int64_t newer_than = 0, Timeout timeout = {}) const;

  // Has the server save all that it has stored, and returns the file's path there once it is on the disk. This
  // client's writers first send their steps. The save goes on if the wait runs out.
  absl::StatusOr<std::string> Checkpoint(Timeout timeout = {}) const;
  // The same under a plain file name, such as "step-50000". Such a checkpoint is never rotated away, and
  // ServerOptions::restore starts from it. Saving under the name again replaces it.
  absl::StatusOr<std::string> Checkpoint(std::string_view name, Timeout timeout = {}) const;

  // Closes this client's writers and streams, and ends the calls that wait in other threads. Returns the first
  // error of a writer. Merely dropping the client leaves its writers and streams working.
  absl::Status Close(Timeout timeout = {}) const;

 private:
  std::shared_ptr<Connection> connection_;
};

// Connects to "HOST:PORT". Like any other call, it rides out a server that isn't there yet. If several servers answer
// at the host's addresses, they are shards.
absl::StatusOr<Client> Connect(std::string_view address, const ClientOptions& options = {});

// Connects to shards: servers with the same tables, which act as one. Each address of a lone DNS name is a shard.
// It waits for just one of them.
absl::StatusOr<Client> ConnectShards(const std::vector<std::string>& addresses, const ClientOptions& options = {});

}  // namespace replayring
