#include "core/table/meter.h"

namespace replayring {

void Meter::CountCall(Operation operation, Clock::time_point began) {
  const double seconds = ToSeconds(Clock::now() - began);
  const MutexLock lock(mutex_);
  activity_.seconds[static_cast<size_t>(operation)].Add(seconds);
}

void Meter::CountDraw(std::span<const int64_t> envs, std::span<const int64_t> starts, int64_t steps_each,
                      std::span<const RingExtent> rings) {
  // Looking at every slice would cost a batch of scalars as much as its gather. Each of these stands for its
  // neighbours.
  constexpr int64_t kMostAges = 32;
  const int64_t slices = std::ssize(starts);
  const int64_t stride = (slices + kMostAges - 1) / kMostAges;
  const MutexLock lock(mutex_);
  activity_.sampled_steps += slices * steps_each;
  for (int64_t first = 0; first < slices; first += stride) {
    const int64_t count = std::min(stride, slices - first);
    const int64_t middle = first + count / 2;
    activity_.age.Add(static_cast<double>(rings[envs[middle]].head - 1 - starts[middle]), count);
  }
}

void Meter::CountExpiredLease() {
  const MutexLock lock(mutex_);
  ++activity_.expired_leases;
}

void Meter::SeeLearner(uint64_t client_id) {
  constexpr size_t kMostLearners = 16384;  // A client chooses its own id, so there may be any number.
  const Clock::time_point now = Clock::now();
  const MutexLock lock(mutex_);
  if (now >= next_forgetting_) ForgetLearners(now);
  if (learners_.size() < kMostLearners || learners_.contains(client_id)) learners_[client_id] = now;
}

void Meter::ForgetLearners(Clock::time_point now) {
  std::erase_if(learners_, [&](const auto& learner) { return learner.second + kLearnerFor < now; });
  next_forgetting_ = now + kLearnerFor;
}

Activity::Blocked& Meter::Accrue(WaitReason why) {
  const auto index = static_cast<size_t>(why);
  const Clock::time_point now = Clock::now();
  Activity::Blocked& blocked = activity_.blocked[index];
  if (blocked.calls > 0) blocked.seconds += ToSeconds(now - accrued_until_[index]);
  accrued_until_[index] = now;
  return blocked;
}

void Meter::BeginWait(WaitReason why) {
  const MutexLock lock(mutex_);
  ++Accrue(why).calls;
}

void Meter::EndWait(WaitReason why) {
  const MutexLock lock(mutex_);
  --Accrue(why).calls;
}

Activity Meter::Read() {
  const MutexLock lock(mutex_);
  for (size_t why = 0; why < kNumWaitReasons; ++why) Accrue(static_cast<WaitReason>(why));
  ForgetLearners(Clock::now());
  activity_.learners = std::ssize(learners_);
  return activity_;
}

}  // namespace replayring
