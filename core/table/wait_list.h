// How a table's calls wait.
#pragma once

#include <optional>
#include <string>

#include "core/base/wait.h"
#include "core/table/meter.h"
#include "core/table/turns.h"

namespace replayring {

// A call that may have to wait. It only says what it waits for, and the WaitList does the waiting. The table's lock is
// held during each of these methods.
class Waiter : public IntrusiveList<Waiter>::Link {
 public:
  explicit Waiter(Turn::Use use) : turn(use) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  virtual ~Waiter() = default;

  // An error ends the call. It is asked before each attempt.
  virtual absl::Status Check() = 0;
  // What the call waits for, or nothing if it can go on. Other calls ask this too, to decide whom to wake.
  virtual std::optional<WaitReason> Blocker() noexcept = 0;
  // For any reason but kBusy.
  virtual std::string Explain(WaitReason /*reason*/) { return ""; }
  // The first comes before each sleep, and the second when a call that has slept stops waiting.
  virtual void BeforeSleep(WaitReason /*reason*/) {}
  virtual void AfterWaiting() noexcept {}

  Turn turn;

  // The WaitList's own.
  struct Sleep {
    WaitReason reason = WaitReason::kBusy;
    CondVar* alarm = nullptr;  // Null unless the call is asleep, and nobody has woken it yet.
  } sleep;
};

// A call that waits only for its turn. It fails once `closed` is an error.
class TurnWaiter final : public Waiter {
 public:
  TurnWaiter(Turn::Use use, const Turns& turns, const absl::Status& closed)
      : Waiter(use), turns_(turns), closed_(closed) {}

  absl::Status Check() override { return closed_; }
  std::optional<WaitReason> Blocker() noexcept override {
    return turns_.MayStart(turn) ? std::nullopt : std::optional(WaitReason::kBusy);
  }

 private:
  const Turns& turns_;
  const absl::Status& closed_;
};

// Wakes only calls that can go on, and one at a time: each passes the word on when it has had its share. The table's
// lock is held during every method.
class WaitList {
 public:
  // How long a call waits for its turn before its deadline counts, so that a timeout of 0 doesn't fail just because
  // another call is copying.
  static constexpr auto kTurnPatience = std::chrono::seconds(5);

  WaitList(const Table& table, Mutex& mutex, Turns& turns, Meter& meter)
      : table_(table), mutex_(mutex), turns_(turns), meter_(meter) {}

  // Returns once nothing blocks the call. Its turn may then start, and the caller calls Wake() before it unlocks.
  absl::Status Await(Waiter& waiter, Wait& wait) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  // Call it after any change that could let a call go on.
  void Wake() noexcept;
  // Call it after a change that could make calls fail.
  void WakeAll() noexcept;

 private:
  // Sleeps for a while. It sets `woken` if another call ends the sleep.
  absl::Status Sleep(Waiter& waiter, Wait& wait, Clock::time_point in_line_until,
                     bool& woken) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  const Table& table_;
  Mutex& mutex_;
  Turns& turns_;
  Meter& meter_;
  IntrusiveList<Waiter> waiters_;  // The longest waiting is first.
};

}  // namespace replayring
