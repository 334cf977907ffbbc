#pragma once

#include <atomic>
#include <cstdint>

#include "core/base/mutex.h"

namespace replayring {

// Tells a dead connection from a slow one, and ends the dead one, so that gRPC connects again. Thread-safe.
//
// gRPC's own keepalive gives a ping a fixed time, but on a slow link a ping waits behind the data that was sent before
// it. Here any byte from the server counts as a sign of life, and the pings only make sure that some are due.
class LinkWatch {
 public:
  static constexpr int kPingEveryMs = 3'000;

  LinkWatch();

  // The keepalive timeout for the channel: minutes, and no other channel's. gRPC doesn't say which socket it uses, but
  // it sets this as the socket's TCP_USER_TIMEOUT, which is how the watch finds that.
  int keepalive_timeout_ms() const { return keepalive_timeout_ms_; }

  // Counts bytes of requests that the server has not answered yet. They may be queued in a tunnel, and until they have
  // arrived the server has nothing to say.
  void AddUnanswered(int64_t bytes) { unanswered_ += bytes; }

  // Call it a few times a second while a call waits on a connected channel.
  void Check();
  // Whether, as of the last check, the link is carrying data or has a good excuse for its silence.
  bool IsBusy();

 private:
  bool IsOurs(int socket) const;

  const int keepalive_timeout_ms_;
  std::atomic<int64_t> unanswered_ = 0;

  Mutex mutex_;
  int socket_ ABSL_GUARDED_BY(mutex_) = -1;  // gRPC may close it at any time.
  Clock::time_point checked_at_ ABSL_GUARDED_BY(mutex_);
  uint64_t received_ ABSL_GUARDED_BY(mutex_) = 0;  // The socket's byte counts at the last sign of life.
  uint64_t delivered_ ABSL_GUARDED_BY(mutex_) = 0;
  double silent_seconds_ ABSL_GUARDED_BY(mutex_) = 0;  // For which calls have waited since then.
  bool busy_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace replayring
