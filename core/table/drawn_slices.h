#pragma once

#include <memory>

#include "core/batch/delivery.h"
#include "core/os/fork.h"
#include "core/table/table_state.h"

namespace replayring {

// The starts of one draw, from their selection until the learner has them. They are in private memory, because the
// batch's may be shared with a client.
class DrawnSlices {
 public:
  DrawnSlices(const Demand& demand, int64_t batch_size);

  const Demand& demand() const { return demand_; }
  Selection& selection() { return selection_; }
  NamedSlices slices() const { return {selection_.envs, selection_.starts}; }

  // Chooses the starts and charges the limiter. If it throws, nothing has changed. The table's lock is held.
  void Select(TableState& state, const DrawRequest& request);
  // Confirms the slices or takes them back, if some were selected and this is the first call. The table's lock is held.
  void End(TableState& state, bool delivered) noexcept;

 private:
  Demand demand_;
  std::unique_ptr<int64_t[]> memory_;
  Selection selection_;
  std::optional<Limiter::Charge> charge_;  // It is set from Select() to End().
};

// A queue's slices, which wait for their learner's word.
class QueueDelivery final : public Delivery {
 public:
  explicit QueueDelivery(std::weak_ptr<TableState> table) : table_(std::move(table)) {}
  QueueDelivery(const QueueDelivery&) = delete;
  QueueDelivery& operator=(const QueueDelivery&) = delete;
  ~QueueDelivery() override { End(/*delivered=*/false); }

  void Take(DrawnSlices slices) noexcept { slices_.emplace(std::move(slices)); }
  void Confirm() noexcept override { End(/*delivered=*/true); }

 private:
  void End(bool delivered) noexcept;

  const std::weak_ptr<TableState> table_;  // A batch must not keep a deleted table's memory.
  const ForkGuard fork_guard_;
  std::optional<DrawnSlices> slices_;
};

}  // namespace replayring
