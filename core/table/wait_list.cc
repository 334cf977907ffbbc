#include "core/table/wait_list.h"

#include <bitset>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/request/schema.h"

namespace replayring {

absl::Status WaitList::Await(Waiter& waiter, Wait& wait) {
  RR_RETURN_IF_ERROR(waiter.Check());
  std::optional<WaitReason> reason = waiter.Blocker();
  if (!reason) return absl::OkStatus();

  waiters_.PushBack(waiter);
  const absl::Cleanup leave = [&] {
    waiters_.Remove(waiter);
    turns_.SetInLine(waiter.turn, false);
    waiter.AfterWaiting();
    if (reason) Wake();  // It has failed, and another call may have been waiting behind it.
  };
  Clock::time_point in_line_until;
  for (bool first = true, woken = false; reason; first = false, reason = waiter.Blocker()) {
    const bool changed = std::exchange(waiter.sleep.reason, *reason) != *reason || first;
    waiter.BeforeSleep(*reason);
    // A wait's hooks may block on a client, so a call steps out of the line to run them.
    const bool was_in_line = waiter.turn.stage == Turn::Stage::kInLine;
    if (!was_in_line) in_line_until = Clock::now() + kTurnPatience;
    turns_.SetInLine(waiter.turn, reason == WaitReason::kBusy && Clock::now() < in_line_until);
    if (changed || woken || was_in_line) Wake();
    RR_RETURN_IF_ERROR(Sleep(waiter, wait, in_line_until, woken));
    RR_RETURN_IF_ERROR(waiter.Check());
  }
  return absl::OkStatus();
}

absl::Status WaitList::Sleep(Waiter& waiter, Wait& wait, Clock::time_point in_line_until, bool& woken) {
  const WaitReason reason = waiter.sleep.reason;
  const bool busy = reason == WaitReason::kBusy;
  CondVar alarm;
  bool looked_up = false;
  waiter.sleep.alarm = &alarm;
  if (!busy) meter_.BeginWait(reason);
  const absl::Cleanup awake = [&] {
    woken = std::exchange(waiter.sleep.alarm, nullptr) == nullptr && !looked_up;
    if (!busy) meter_.EndWait(reason);
  };
  if (waiter.turn.stage == Turn::Stage::kInLine) {
    alarm.WaitUntil(mutex_, in_line_until);
    return absl::OkStatus();
  }
  return wait.Block(mutex_, alarm, [&] {
    looked_up = true;
    waiter.sleep.alarm = nullptr;  // The hooks come next, and the call looks for itself after them.
    return Obstacle{busy ? Label(table_) + ": another call is still copying its rows" : waiter.Explain(reason),
                    /*server_lost=*/false, /*passing=*/busy || reason == WaitReason::kCheckpoint};
  });
}

void WaitList::Wake() noexcept {
  std::bitset<kNumWaitReasons + 1> answered;
  for (Waiter* waiter = waiters_.first(); waiter != nullptr; waiter = waiter->later) {
    const WaitReason reason = waiter->sleep.reason;
    if (waiter->sleep.alarm == nullptr || answered[static_cast<size_t>(reason)]) continue;
    const bool changed = waiter->Blocker() != reason;
    if (changed) std::exchange(waiter->sleep.alarm, nullptr)->NotifyOne();
    // These two hold all of their waiters alike. Calls that wait for their turn can mostly go on together.
    const bool for_all = reason == WaitReason::kAppendLimiter || reason == WaitReason::kMinSteps;
    answered[static_cast<size_t>(reason)] = for_all || (changed && reason != WaitReason::kBusy);
  }
}

void WaitList::WakeAll() noexcept {
  for (Waiter* waiter = waiters_.first(); waiter != nullptr; waiter = waiter->later) {
    if (waiter->sleep.alarm != nullptr) std::exchange(waiter->sleep.alarm, nullptr)->NotifyOne();
  }
}

}  // namespace replayring
