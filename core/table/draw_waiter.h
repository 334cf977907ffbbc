#pragma once

#include "core/table/explain.h"
#include "core/table/table_state.h"

namespace replayring {

// Waits until a draw can be served. A poll of a queue waits only for its turn.
class DrawWaiter final : public Waiter {
 public:
  DrawWaiter(TableState& state, const Demand& demand) : Waiter(Turn::Use::kRead), state_(state), held_{{}, demand} {}

  absl::Status Check() override {
    if (!state_.closed.ok()) return state_.closed;
    const std::optional<size_t> queue = state_.flow.DeadlockedQueue(held_.demand, state_.leases);
    return queue ? DeadlockError(state_, held_.demand, *queue) : absl::OkStatus();
  }

  std::optional<WaitReason> Blocker() noexcept override {
    const std::optional<WaitReason> reason = held_.demand.least > 0 ? state_.flow.Blocker(held_.demand) : std::nullopt;
    return reason || state_.turns.MayStart(turn) ? reason : WaitReason::kBusy;
  }

  std::string Explain(WaitReason /*reason*/) override { return WhyDrawWaits(state_, held_.demand); }

  void BeforeSleep(WaitReason reason) override {
    if (reason == WaitReason::kBusy) return;
    state_.meter.SeeLearner(held_.demand.client_id);
    if (!known_to_wait_) state_.flow.BeginWait(held_);
    known_to_wait_ = true;
  }

  void AfterWaiting() noexcept override {
    if (std::exchange(known_to_wait_, false)) state_.flow.EndWait(held_);
  }

 private:
  TableState& state_;
  FlowControl::HeldDraw held_;
  bool known_to_wait_ = false;
};

}  // namespace replayring
