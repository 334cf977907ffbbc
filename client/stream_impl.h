#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/connection.h"
#include "core/mutex.h"
#include "core/query.h"
#include "replayring/stream.h"

namespace replayring {

class BatchStream::Impl final : public Dependent {
 public:
  Impl(std::shared_ptr<Connection> connection, const std::shared_ptr<Transport>& transport, const Query& query,
       int64_t prefetch, Timeout timeout);
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() override { Close(); }

  absl::StatusOr<Batch> Next(Timeout timeout);
  void Close();
  absl::Status CloseWithClient(Wait& /*wait*/) override {
    Close();
    return absl::OkStatus();
  }

 private:
  void DrawBatches(Transport& transport, Query query);
  bool AwaitRetry(const absl::Status& missing);
  bool WantsBatch() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::ssize(coming_) < (prefetch_ > 0 ? prefetch_ : callers_);
  }
  bool Ready() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !coming_.empty() && coming_.front(); }

  const std::shared_ptr<Connection> connection_;
  const int64_t prefetch_;
  const Timeout timeout_;

  Mutex mutex_;
  CondVar changed_;
  // The batches from number `delivered_` on. One that is still being drawn is empty.
  std::deque<std::optional<Batch>> coming_ ABSL_GUARDED_BY(mutex_);
  uint64_t delivered_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t callers_ ABSL_GUARDED_BY(mutex_) = 0;   // In Next().
  Obstacle obstacle_ ABSL_GUARDED_BY(mutex_);     // Of the draws in progress.
  absl::Status missing_ ABSL_GUARDED_BY(mutex_);  // The NotFound of the last attempt.
  absl::Status end_ ABSL_GUARDED_BY(mutex_);      // What Next() returns after the last batch.
  std::vector<std::thread> drawers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
