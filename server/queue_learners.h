#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "server/held_deliveries.h"

namespace replayring {

// The remote learners that hold batches from queues. A learner may have several connections, and may replace one that
// is cut. It counts as lost, and its batches go back, once it has had none for kSecondsToReconnect. Thread-safe.
class QueueLearners {
 public:
  QueueLearners() = default;
  QueueLearners(const QueueLearners&) = delete;
  QueueLearners& operator=(const QueueLearners&) = delete;
  ~QueueLearners();

  // Finds or adds a learner. It counts as connected for as long as the caller keeps the result.
  absl::StatusOr<std::shared_ptr<HeldDeliveries>> Connect(uint64_t holder_id);

  // Gives the confirmations that are on their way a moment to arrive, before the server saves and stops.
  void AwaitConfirmations();

 private:
  struct Learner {
    std::shared_ptr<HeldDeliveries> deliveries;
    int ticks_away = 0;
  };

  void ExpireLearners();

  Mutex mutex_;
  CondVar changed_;
  std::map<uint64_t, Learner> learners_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread clock_;  // Starts with the first learner.
};

}  // namespace replayring
