#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/connection.h"
#include "core/base/mutex.h"
#include "core/request/query.h"
#include "replayring/stream.h"

namespace replayring {

class StreamImpl final : public Dependent, public std::enable_shared_from_this<StreamImpl> {
 public:
  struct Pace {
    int64_t prefetch;
    int64_t drawers;  // Threads. With none, each caller draws for itself.
  };

  StreamImpl(std::shared_ptr<Connection> connection, const std::shared_ptr<Transport>& transport, Query query,
             Pace pace, Timeout timeout);
  StreamImpl(const StreamImpl&) = delete;
  StreamImpl& operator=(const StreamImpl&) = delete;
  ~StreamImpl() override { Close(); }

  absl::StatusOr<Drawn> Next(Timeout timeout);
  // Makes a prefetched batch that never reached the caller the next one again.
  void TakeBack(BatchData batch) noexcept;
  void Close();
  absl::Status CloseWithClient(Wait& /*wait*/) override {
    Close();
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<BatchData> Draw(Transport& transport, uint64_t index, Wait& wait) const;
  absl::StatusOr<BatchData> DrawNow(Wait& wait);
  absl::StatusOr<BatchData> TakePrefetched(Wait& wait);
  absl::StatusOr<BatchData> AwaitPrefetched(Wait& wait);
  void Prefetch(Transport& transport);
  absl::Status Ended();
  absl::Status AwaitChange(Wait& wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // A batch that is being drawn ahead.
  struct Coming {
    std::optional<BatchData> batch = {};
    absl::Status failure = {};  // Of the last attempt. The next waits for a caller to clear it.
  };

  const std::shared_ptr<Connection> connection_;
  const Query query_;
  const int64_t prefetch_;
  const Timeout timeout_;
  const Obstacle on_its_way_;
  const absl::Status closed_;  // It is made in advance, so that closing needs no memory.

  Mutex mutex_;
  CondVar changed_;
  std::deque<Coming> coming_ ABSL_GUARDED_BY(mutex_);  // From number `delivered_` on.
  uint64_t delivered_ ABSL_GUARDED_BY(mutex_) = 0;
  bool drawing_now_ ABSL_GUARDED_BY(mutex_) = false;
  Obstacle obstacle_ ABSL_GUARDED_BY(mutex_);  // Of the draws in progress.
  absl::Status end_ ABSL_GUARDED_BY(mutex_);   // An error once it is closed.
  std::vector<std::thread> drawers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
