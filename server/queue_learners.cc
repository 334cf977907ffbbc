#include "server/queue_learners.h"

#include <optional>

#include "core/base/status.h"
#include "wire/grpc_runtime.h"

namespace replayring {

QueueLearners::~QueueLearners() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  if (clock_.joinable()) clock_.join();
}

absl::StatusOr<std::shared_ptr<HeldDeliveries>> QueueLearners::Connect(uint64_t holder_id) {
  if (holder_id == 0) return InvalidArgument("holder_id must be a random number other than 0");
  const MutexLock lock(mutex_);
  if (!clock_.joinable()) clock_ = std::thread([this] { ExpireLearners(); });
  if (learners_.empty()) changed_.NotifyAll();
  if (!learners_.contains(holder_id)) learners_.emplace(holder_id, Learner{std::make_shared<HeldDeliveries>()});
  Learner& learner = learners_.at(holder_id);
  learner.ticks_away = 0;
  return learner.deliveries;
}

void QueueLearners::AwaitConfirmations() {
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
  // The lock cannot be held meanwhile, because a confirmation needs it.
  for (std::optional<uint64_t> last;;) {
    std::shared_ptr<HeldDeliveries> deliveries;
    {
      const MutexLock lock(mutex_);
      const auto next = last ? learners_.upper_bound(*last) : learners_.begin();
      if (next == learners_.end()) return;
      last = next->first;
      deliveries = next->second.deliveries;
    }
    deliveries->AwaitEmpty(deadline);
  }
}

// It counts its own ticks and not the clock's time, so a server that was paused blames no learner.
void QueueLearners::ExpireLearners() {
  constexpr int kTicksToReconnect = 12;
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (learners_.empty()) {
      changed_.Wait(mutex_);
      continue;
    }
    changed_.WaitUntil(mutex_, Clock::now() + ToDuration(kSecondsToReconnect / kTicksToReconnect));
    for (auto each = learners_.begin(); each != learners_.end();) {
      Learner& learner = each->second;
      learner.ticks_away = learner.deliveries.use_count() > 1 ? 0 : learner.ticks_away + 1;
      each = learner.ticks_away > kTicksToReconnect ? learners_.erase(each) : std::next(each);
    }
  }
}

}  // namespace replayring
