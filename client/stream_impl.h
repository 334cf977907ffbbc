#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <thread>

#include "client/connection.h"
#include "core/mutex.h"
#include "core/query.h"
#include "replayring/stream.h"

namespace replayring {

class BatchStream::Impl final : public Dependent {
 public:
  Impl(std::shared_ptr<Connection> connection, std::shared_ptr<Transport> transport, Query query, int64_t prefetch,
       Timeout timeout);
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
  bool WantsBatch() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::ssize(ready_) < (prefetch_ > 0 ? prefetch_ : callers_);
  }

  const std::shared_ptr<Connection> connection_;
  const int64_t prefetch_;
  const Timeout timeout_;

  Mutex mutex_;
  CondVar changed_;
  std::deque<Batch> ready_ ABSL_GUARDED_BY(mutex_);
  int64_t callers_ ABSL_GUARDED_BY(mutex_) = 0;  // In Next().
  Obstacle obstacle_ ABSL_GUARDED_BY(mutex_);    // Of the draw in progress.
  absl::Status end_ ABSL_GUARDED_BY(mutex_);     // What Next() returns after the last batch.
  std::thread drawer_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
