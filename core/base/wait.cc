#include "core/base/wait.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "core/base/log.h"
#include "core/base/status.h"

namespace replayring {

Wait::Wait(double seconds, Hooks hooks)
    : seconds_(seconds),
      hooks_(std::move(hooks)),
      began_(Clock::now()),
      deadline_(began_ + ToDuration(std::min(seconds, kEndless))),
      next_tick_(began_) {}

absl::Status Wait::Block(Mutex& mutex, CondVar& changed, absl::FunctionRef<Obstacle()> obstacle) {
  const Clock::time_point now = Clock::now();
  if (now >= deadline_) return GiveUp(obstacle());
  if (now < next_tick_) {
    changed.WaitUntil(mutex, std::min(next_tick_, deadline_));
    return absl::OkStatus();
  }
  const Obstacle current = obstacle();
  const MutexUnlock unlock(mutex);
  return Tick(current);
}

void Wait::CancelOn(std::function<absl::Status()> cancelled) {
  hooks_.cancelled = [first = std::move(hooks_.cancelled), second = std::move(cancelled)] {
    if (first) RR_RETURN_IF_ERROR(first());
    return second();
  };
}

absl::Status Wait::Pause(const Obstacle& obstacle) {
  if (Clock::now() >= deadline_) return GiveUp(obstacle);
  RR_RETURN_IF_ERROR(Tick(obstacle));
  std::this_thread::sleep_until(std::min(next_tick_, deadline_));
  return absl::OkStatus();
}

absl::Status Wait::Tick(const Obstacle& obstacle) {
  const Clock::time_point now = Clock::now();
  next_tick_ = now + kTick;
  RR_RETURN_IF_ERROR(CheckCancelled());
  if (hooks_.report) hooks_.report(obstacle);
  if (!std::isinf(seconds_)) return absl::OkStatus();

  lost_since_ = obstacle.server_lost ? std::optional(lost_since_.value_or(now)) : std::nullopt;
  if (lost_since_ && now - *lost_since_ >= kRideOut) return GiveUp(obstacle);
  if (!logged_ && now - began_ >= kLogAfter) {
    logged_ = true;
    LogWarning(fmt::format("still waiting after {} s: {}", kLogAfter.count(), obstacle.reason));
  }
  return absl::OkStatus();
}

absl::Status Wait::GiveUp(const Obstacle& obstacle) {
  over_ = true;
  if (obstacle.server_lost) {
    return Unavailable("gave up after {:g} s: {}", std::isinf(seconds_) ? kRideOut.count() : seconds_, obstacle.reason);
  }
  return DeadlineExceeded("timed out: {}", obstacle.reason);
}

double Wait::remaining_seconds() const { return std::max(0.0, ToSeconds(deadline_ - Clock::now())); }

absl::Status CheckTimeout(double seconds) {
  return seconds >= 0 ? absl::OkStatus() : InvalidArgument("timeout must be zero or more seconds, got {}", seconds);
}

}  // namespace replayring
