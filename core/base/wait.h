// The deadline, cancellation and explanation that every blocking call shares.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/base/mutex.h"

namespace replayring {

// Describes what a call is waiting for.
struct Obstacle {
  std::string reason;
  bool server_lost = false;  // If set, a wait that runs out is Unavailable rather than DeadlineExceeded.
  bool passing = false;      // It ends without any client's help, as the wait for a checkpoint does.
};

// Tracks how long one call may still wait, and whether it has been cancelled. Only one thread may use it.
class Wait {
 public:
  // A waiting thread wakes this often to run its hooks, so a person notices no delay after Ctrl-C.
  static constexpr auto kTick = std::chrono::milliseconds(50);
  // A call without a deadline keeps trying to reach a lost server for this long.
  static constexpr auto kRideOut = std::chrono::seconds(30);
  // After this long, a call without a deadline logs what it is waiting for.
  static constexpr auto kLogAfter = std::chrono::seconds(10);
  // This is over thirty years. Unlike an infinite timeout, it neither gives up on a lost server nor logs. It suits a
  // thread that works on behalf of callers with timeouts of their own.
  static constexpr double kEndless = 1e9;

  // Both run once a tick while the call waits, with no lock held.
  struct Hooks {
    std::function<absl::Status()> cancelled = {};  // An error ends the call.
    std::function<void(const Obstacle&)> report = {};
  };

  // `seconds` is zero or more. Infinity means no deadline.
  explicit Wait(double seconds) : Wait(seconds, Hooks{}) {}
  Wait(double seconds, Hooks hooks);

  // Sleeps until `changed` is notified, or for a tick. Call it in a loop that checks the condition: it may return
  // early, and always lets go of `mutex` for a while. `obstacle` is called with the mutex held, and only rarely.
  absl::Status Block(Mutex& mutex, CondVar& changed, absl::FunctionRef<Obstacle()> obstacle)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Returns the error that cancels the call, if there is one. The caller must hold no lock.
  absl::Status CheckCancelled() const { return hooks_.cancelled ? hooks_.cancelled() : absl::OkStatus(); }
  // Adds a further way for the call to be cancelled.
  void CancelOn(std::function<absl::Status()> cancelled);

  // Sleeps for a tick before another attempt.
  absl::Status Pause(const Obstacle& obstacle);

  // Runs the hooks, for a caller that sleeps by other means. Leaves the deadline to that caller.
  absl::Status Tick(const Obstacle& obstacle);
  // Returns the error of a call that has run out of time.
  absl::Status GiveUp(const Obstacle& obstacle);
  // Returns whether GiveUp() has been called.
  bool over() const { return over_; }

  Clock::time_point deadline() const { return deadline_; }
  double remaining_seconds() const;

 private:
  double seconds_;
  Hooks hooks_;
  Clock::time_point began_;
  Clock::time_point deadline_;
  Clock::time_point next_tick_;
  std::optional<Clock::time_point> lost_since_;
  bool logged_ = false;
  bool over_ = false;
};

// Refuses a negative or NaN timeout.
absl::Status CheckTimeout(double seconds);

}  // namespace replayring
