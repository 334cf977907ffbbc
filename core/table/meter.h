#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <unordered_map>

#include "core/base/mutex.h"
#include "core/index/episode_index.h"
#include "core/request/stats.h"

namespace replayring {

// Measures one table's Activity. Thread-safe, and it takes no other lock.
class Meter {
 public:
  // A client counts as a learner for this long after it was last seen.
  static constexpr auto kLearnerFor = std::chrono::seconds(10);

  void CountCall(Operation operation, Clock::time_point began);
  void CountDraw(std::span<const int64_t> envs, std::span<const int64_t> starts, int64_t steps_each,
                 std::span<const RingExtent> rings);
  void CountExpiredLease();
  void SeeLearner(uint64_t client_id);
  void BeginWait(WaitReason why);
  void EndWait(WaitReason why);

  Activity Read();

 private:
  void ForgetLearners(Clock::time_point now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Brings that reason's seconds up to now.
  Activity::Blocked& Accrue(WaitReason why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  Activity activity_ ABSL_GUARDED_BY(mutex_);
  std::array<Clock::time_point, kNumWaitReasons> accrued_until_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<uint64_t, Clock::time_point> learners_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point next_forgetting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
