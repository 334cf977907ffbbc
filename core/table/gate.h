// Who has to wait for whom: the limiter, the blocking queues, and the rules that keep them from a deadlock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/base/mutex.h"
#include "core/index/episode_index.h"
#include "core/request/stats.h"
#include "core/request/steps.h"
#include "core/selection/queue/queue_selector.h"
#include "core/table/draw_history.h"
#include "core/table/leases.h"
#include "core/table/limiter.h"

namespace replayring {

// It only answers questions; the table does the waiting, and tells it who waits. Whether such a call is still held
// up is worked out on each question, because one that has been woken may not have run yet. Not thread-safe.
class Gate {
 public:
  using Samplers = std::vector<std::unique_ptr<SamplerIndex>>;  // In the table's order.

  struct WaitingAppend {
    uint64_t writer_id;
    const Steps& steps;
  };

  Gate(const Table& table, const EpisodeIndex& episodes, const Samplers& samplers, const Leases& leases);

  // An error for steps that no amount of waiting would let in.
  absl::Status CheckOwnSlices(const Steps& steps) const;
  bool AdmitsAppend(const Steps& steps);
  WaitReason HoldOn(const Steps& steps) {
    return QueueHolding(steps) ? WaitReason::kQueueFull : WaitReason::kAppendLimiter;
  }
  std::string WhyAppendWaits(const Steps& steps);

  // Whether the table lacks the steps for the draw.
  bool IsShort(const Demand& demand) const;
  bool LimiterAdmits(const Demand& demand);
  bool AdmitsDraw(const Demand& demand);
  WaitReason HoldOn(const Demand& demand) const;
  std::string WhyDrawWaits(const Demand& demand);
  // An error for a draw that waits for appends which themselves wait for a draw.
  absl::Status CheckDeadlock(const Demand& demand);

  void BeginWait(const WaitingAppend* append) { appends_.push_back(append); }
  void EndWait(const WaitingAppend* append) { std::erase(appends_, append); }
  void BeginWait(const Demand* demand);
  void EndWait(const Demand* demand);
  bool appends_wait() const { return !appends_.empty(); }

  void NoteLeasesChanged();
  // What the limiter lets through only to prevent a deadlock is not counted, and so leaves no debt.
  void CountAppend(int64_t steps);
  void Charge(const Demand& demand, int64_t slices);
  // Notes that a request had its answer, which for a poll may have been nothing.
  void NoteDraw(const Demand& demand, bool served);
  void Reset();

  Limiter& limiter() { return limiter_; }

 private:
  bool Tracks(const Demand& demand) const { return table_.limiter && demand.paced; }
  std::string DescribeShortage(const Demand& demand) const;
  const QueueIndex& queue(size_t sampler) const { return static_cast<const QueueIndex&>(*samplers_[sampler]); }
  bool Holds(size_t blocking_queue, const Steps& steps);
  bool HoldsAnAppend(size_t blocking_queue);
  std::optional<size_t> QueueHolding(const Steps& steps);
  std::optional<size_t> QueueHoldingAnAppend();

  const Table& table_;
  const EpisodeIndex& episodes_;
  const Samplers& samplers_;
  const Leases& leases_;
  std::vector<size_t> blocking_queues_;
  RowCounter incoming_;

  std::vector<const WaitingAppend*> appends_;
  std::vector<const Demand*> demands_;
  Clock::time_point newcomer_until_;  // No deadlock is reported before this time: another writer may still connect.
  Limiter limiter_;
  DrawHistory history_;
};

}  // namespace replayring
