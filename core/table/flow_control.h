#pragma once

#include <optional>
#include <vector>

#include "core/base/intrusive_list.h"
#include "core/request/stats.h"
#include "core/table/contents.h"
#include "core/table/draw_history.h"
#include "core/table/leases.h"
#include "core/table/limiter.h"
#include "core/table/row_counter.h"

namespace replayring {

// Decides whether actors wait for learners, or learners for actors. It weighs the limiter against the blocking queues,
// so that the two never wait for each other. docs/samplers.md has the rules.
//
// It only answers questions, and is told who waits. Whether such a call is still held is worked out afresh each time,
// because one that has been woken may not have run yet. Not thread-safe.
class FlowControl {
 public:
  struct HeldAppend : IntrusiveList<HeldAppend>::Link {
    uint64_t writer_id;
    const Steps& steps;
  };
  struct HeldDraw : IntrusiveList<HeldDraw>::Link {
    Demand demand;
  };

  FlowControl(const Table& table, const TableContents& contents, RowCounter& counter);

  // An error for steps that no amount of waiting would let in.
  absl::Status CheckAppend(const Steps& steps) const;
  std::optional<WaitReason> Blocker(const Steps& steps) const noexcept;
  std::optional<WaitReason> Blocker(const Demand& demand) const noexcept;
  // Whether the table lacks the steps for the draw.
  bool IsShort(const Demand& demand) const noexcept;
  bool LimiterAdmits(const Demand& demand) const noexcept;
  // These return a sampler: one that is too full for the steps, or for any append that is held.
  std::optional<size_t> FullQueue(const Steps& steps) const noexcept;
  std::optional<size_t> FullQueue() const noexcept;
  // For a draw that is short of steps: a full queue that holds every writer, and that nobody will make room in.
  std::optional<size_t> DeadlockedQueue(const Demand& demand, const Leases& leases) const;

  void BeginWait(HeldAppend& append) { appends_.PushBack(append); }
  void EndWait(HeldAppend& append) { appends_.Remove(append); }
  void BeginWait(HeldDraw& draw);
  void EndWait(HeldDraw& draw) noexcept;

  // What the limiter lets through only to prevent a deadlock is not counted, and so leaves no debt. The first returns
  // how many steps are, for Limiter::EndAppend.
  int64_t BeginAppend(int64_t steps) noexcept;
  Limiter::Charge BeginDraw(const Demand& demand, int64_t slices) noexcept;
  void EndDraw(const Demand& demand, const Limiter::Charge& charge, bool delivered) noexcept;
  // Notes that a request gets its answer, which for a poll may be nothing.
  void NoteAnswer(const Demand& demand, bool served);
  void Reset() noexcept;

  Limiter& limiter() { return limiter_; }
  const Limiter& limiter() const { return limiter_; }

 private:
  struct BlockingQueue {
    size_t sampler;
    bool ever_read = false;
    int64_t deliveries = 0;  // Each will either make room or put its slices back.
  };

  bool Tracks(const Demand& demand) const { return table_.limiter && demand.paced; }
  bool IsFull(const BlockingQueue& queue, const Steps& steps) const;
  bool HoldsAnAppend(const BlockingQueue& queue) const;

  const Table& table_;
  const TableContents& contents_;
  RowCounter& counter_;
  std::vector<BlockingQueue> queues_;
  IntrusiveList<HeldAppend> appends_;
  IntrusiveList<HeldDraw> draws_;
  Limiter limiter_;
  DrawHistory history_;
};

}  // namespace replayring
