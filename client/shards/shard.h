#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <thread>

#include "client/grpc/grpc_transport.h"
#include "core/base/mutex.h"

namespace replayring {

// One server of several, and whether it is within reach. Thread-safe.
class Shard {
 public:
  Shard(size_t index, std::shared_ptr<Channel> channel);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  ~Shard();

  size_t index() const { return index_; }
  const std::string& label() const { return label_; }
  GrpcTransport& transport() { return transport_; }
  bool lost() const { return lost_; }
  // Why it was last taken for lost.
  Obstacle obstacle();

  // Runs `call` with a wait of `seconds`. It may take any time while the server answers other requests. If that
  // stops, the call is Unavailable, and the shard is lost until it answers again.
  absl::Status Call(double seconds, const std::atomic<bool>& cancelled, absl::FunctionRef<absl::Status(Wait&)> call);

  // Warns, once, if it lacks a table that others have.
  void NoteMissing(const std::string& table, bool missing);

 private:
  // Asks the server once whether it is there.
  void Probe();
  void Watch();
  void Lose(const absl::Status& cause);
  // Has the watcher ask whether the server is there, unless it is already doing so.
  void Suspect();

  const size_t index_;
  const std::string label_;
  GrpcTransport transport_;
  std::atomic<bool> lost_ = false;
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  CondVar changed_;
  bool suspected_ ABSL_GUARDED_BY(mutex_) = false;
  std::string cause_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> missing_ ABSL_GUARDED_BY(mutex_);
  std::thread watcher_;  // From the first suspicion on.
};

}  // namespace replayring
