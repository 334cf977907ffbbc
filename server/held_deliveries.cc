#include "server/held_deliveries.h"

#include "core/base/status.h"

namespace replayring {
namespace {

absl::Status DrawGivenUp() { return absl::CancelledError("the learner has given this draw up"); }

}  // namespace

absl::Status HeldDeliveries::BeginDraw(uint64_t number) {
  const MutexLock lock(mutex_);
  if (refused_.contains(number)) return DrawGivenUp();
  if (draws_.size() >= kMost) {
    return ResourceExhausted("this client holds {} batches from queues that it has not confirmed; prefetch fewer",
                             kMost);
  }
  return draws_.try_emplace(number).second ? absl::OkStatus() : InvalidArgument("draw {} is already held", number);
}

absl::Status HeldDeliveries::CheckWanted(uint64_t number) {
  const MutexLock lock(mutex_);
  return draws_.at(number).wanted ? absl::OkStatus() : DrawGivenUp();
}

bool HeldDeliveries::EndDraw(uint64_t number, std::shared_ptr<Delivery> delivery) noexcept {
  const MutexLock lock(mutex_);
  const auto draw = draws_.find(number);
  const bool wanted = draw->second.wanted;
  draw->second.delivery = std::move(delivery);
  if (!wanted || draw->second.delivery == nullptr) {
    draws_.erase(draw);
    removed_.NotifyAll();
  }
  return wanted;
}

void HeldDeliveries::Confirm(std::span<const uint64_t> numbers) {
  const MutexLock lock(mutex_);
  for (const uint64_t number : numbers) {
    const auto draw = draws_.find(number);
    if (draw == draws_.end() || draw->second.delivery == nullptr) continue;
    draw->second.delivery->Confirm();
    draws_.erase(draw);
  }
  removed_.NotifyAll();
}

absl::Status HeldDeliveries::PutBack(std::span<const uint64_t> numbers, Wait& wait) {
  const MutexLock lock(mutex_);
  for (const uint64_t number : numbers) {
    refused_.insert(number);
    if (refused_.size() > kMost) refused_.erase(refused_.begin());
    for (auto draw = draws_.find(number); draw != draws_.end(); draw = draws_.find(number)) {
      if (draw->second.delivery != nullptr) {
        draws_.erase(draw);
        removed_.NotifyAll();
      } else {
        draw->second.wanted = false;
        RR_RETURN_IF_ERROR(wait.Block(mutex_, removed_, [] { return Obstacle{"a draw is being cancelled"}; }));
      }
    }
  }
  return absl::OkStatus();
}

std::vector<uint64_t> HeldDeliveries::Numbers() {
  const MutexLock lock(mutex_);
  std::vector<uint64_t> numbers;
  for (const auto& [number, draw] : draws_) {
    if (draw.delivery != nullptr) numbers.push_back(number);
  }
  return numbers;
}

void HeldDeliveries::AwaitEmpty(Clock::time_point deadline) {
  const MutexLock lock(mutex_);
  while (!draws_.empty() && Clock::now() < deadline) removed_.WaitUntil(mutex_, deadline);
}

}  // namespace replayring
