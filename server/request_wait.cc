#include "server/request_wait.h"

#include <algorithm>

#include "core/base/status.h"
#include "wire/grpc_runtime.h"

namespace replayring {

absl::StatusOr<Wait> RequestWait(double seconds, std::function<bool()> gone, Notify notify) {
  RR_RETURN_IF_ERROR(CheckTimeout(seconds));
  Wait::Hooks hooks{
      .cancelled = [gone = std::move(gone)] { return gone() ? absl::CancelledError() : absl::OkStatus(); }};
  if (notify) {
    hooks.report = [notify = std::move(notify), last = std::string(),
                    sent = Clock::time_point()](const Obstacle& obstacle) mutable {
      const std::chrono::milliseconds pause(obstacle.reason == last ? kKeepaliveMs : 1000);
      if (!last.empty() && Clock::now() < sent + pause) return;
      last = obstacle.reason;
      sent = Clock::now();
      notify(obstacle);
    };
  }
  return Wait(std::min(seconds, Wait::kEndless), std::move(hooks));
}

}  // namespace replayring
