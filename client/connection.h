// What a client shares with its writers and streams.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/transport.h"
#include "core/base/mutex.h"
#include "core/base/random.h"
#include "core/base/wait.h"
#include "core/os/fork.h"
#include "replayring/client.h"

namespace replayring {

// A writer or a stream: it is closed with its client.
class Dependent {
 public:
  virtual ~Dependent() = default;
  // See StepSink::SendBuffered.
  virtual absl::Status SendBuffered(Wait& /*wait*/) { return absl::OkStatus(); }
  virtual absl::Status CloseWithClient(Wait& wait) = 0;
};

// The wait of a call that `options` govern, which also ends when `closed` is set. Both must outlive it.
absl::StatusOr<Wait> MakeWait(const ClientOptions& options, Timeout timeout, const std::atomic<bool>* closed = nullptr);

// Thread-safe.
class Connection {
 public:
  // One call in progress. It keeps the transport alive through a concurrent Close().
  struct Call {
    std::shared_ptr<Transport> transport;
    Wait wait;
  };

  static absl::StatusOr<Client> MakeClient(std::shared_ptr<Transport> transport, const ClientOptions& options);

  Connection(std::shared_ptr<Transport> transport, ClientOptions options)
      : options_(std::move(options)),
        first_transport_name_(transport->name()),
        addresses_(transport->addresses()),
        any_transport_(transport),
        transport_(std::move(transport)) {}

  std::string_view transport_name() const;
  const std::vector<std::string>& addresses() const { return addresses_; }
  uint64_t id() const { return id_; }
  const ForkGuard& fork_guard() const { return fork_guard_; }

  // Each fails in a forked child before it takes any lock.
  absl::StatusOr<Wait> NewWait(Timeout timeout) const;
  absl::StatusOr<Call> Begin(Timeout timeout) const;

  absl::Status Adopt(const std::shared_ptr<Dependent>& dependent);
  // Has each of the writers send what it has buffered.
  absl::Status SendBuffered(Wait& wait) const;
  absl::Status Close(Timeout timeout);

  // The last step of every draw, after which nothing may fail: slices from a queue count as consumed from here on.
  absl::StatusOr<Drawn> HandOver(const Query& query, Drawn::Source take) const;
  // See Transport::SettleDeliveries.
  void SettleDeliveries() const;

 private:
  // Warns, once for each table, if the batch shows that rewards were written where no transition finds them.
  void WarnOfMistakes(const Query& query, const BatchData& batch) const;

  const ClientOptions options_;
  const std::string_view first_transport_name_;
  const std::vector<std::string> addresses_;
  const std::weak_ptr<Transport> any_transport_;  // Needs no lock, so a forked child can ask its name.
  const uint64_t id_ = RandomId();
  const ForkGuard fork_guard_;
  std::atomic<bool> closed_ = false;  // Set once the writers have had their time to flush.
  mutable Mutex mutex_;
  std::shared_ptr<Transport> transport_ ABSL_GUARDED_BY(mutex_);  // Null from the start of Close().
  std::vector<std::weak_ptr<Dependent>> dependents_ ABSL_GUARDED_BY(mutex_);
  mutable std::set<std::string> warned_of_ ABSL_GUARDED_BY(mutex_);  // Names of tables.
};

}  // namespace replayring
