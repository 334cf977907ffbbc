// Who has to wait for whom: the limiter, the blocking queues, and the rules that keep them from a deadlock.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/episode_index.h"
#include "core/leases.h"
#include "core/mutex.h"
#include "core/samplers/queue_index.h"
#include "core/stats.h"
#include "core/steps.h"

namespace replayring {

// What a draw needs of a table.
struct Demand {
  StartRule rule;
  std::optional<size_t> sampler;  // None for a uniform draw.
  int64_t least = 1;              // Slices.
  bool from_queue = false;

  // That each slice counts as.
  int64_t steps() const { return rule.transitions ? 1 : rule.length; }
};

// It only answers questions; the table does the waiting, and tells it who waits. Whether such a call is still held
// up is worked out on each question, because one that has been woken may not have run yet. Not thread-safe.
class Gate {
 public:
  using Samplers = std::vector<std::unique_ptr<SamplerIndex>>;  // In the table's order.

  struct WaitingAppend {
    uint64_t writer_id;
    const Steps& steps;
  };

  // Since the last Reset(). The limiter's balance is worked out from these, so rounding cannot build up.
  struct Counts {
    int64_t inserted = 0;
    int64_t sampled = 0;
  };

  Gate(const Table& table, const EpisodeIndex& episodes, const Samplers& samplers, const Leases& leases);

  // An error for steps that no amount of waiting would let in.
  absl::Status CheckOwnSlices(const Steps& steps) const;
  bool AdmitsAppend(const Steps& steps);
  Hold HoldOn(const Steps& steps) { return QueueHolding(steps) ? Hold::kQueueFull : Hold::kAppendLimiter; }
  std::string WhyAppendWaits(const Steps& steps);

  bool AdmitsDraw(const Demand& demand);
  Hold HoldOn(const Demand& demand) const;
  std::string WhyDrawWaits(const Demand& demand);
  // An error for a draw that waits for appends which themselves wait for a draw.
  absl::Status CheckDeadlock(const Demand& demand);

  void BeginWait(const WaitingAppend* append) { appends_.push_back(append); }
  void EndWait(const WaitingAppend* append) { std::erase(appends_, append); }
  void BeginWait(const Demand* demand) { demands_.push_back(demand); }
  void EndWait(const Demand* demand, bool served);
  bool appends_wait() const { return !appends_.empty(); }

  void NoteLeasesChanged();
  void CountAppend(int64_t steps) { counts_.inserted += steps; }
  void CountDraw(const Demand& demand, int64_t slices);
  void Reset();

  const Counts& counts() const { return counts_; }
  // They were counted for `saved`. Under another ratio, unit or min_steps, the balance starts at zero.
  void Restore(const Counts& counts, const Table& saved);

 private:
  double Balance(const SamplesPerInsert& limiter) const;
  bool IsShort(const Demand& demand) const;
  std::string DescribeShortage(const Demand& demand) const;
  const QueueIndex& queue(size_t sampler) const { return static_cast<const QueueIndex&>(*samplers_[sampler]); }
  bool Holds(size_t blocking_queue, const Steps& steps);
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
  std::optional<Demand> unmet_;       // Of the last draw, if it gave up for want of data. Its caller may be polling.
  Clock::time_point newcomer_until_;  // So long, a further writer may be about to take a free environment.
  Counts counts_;
};

}  // namespace replayring
