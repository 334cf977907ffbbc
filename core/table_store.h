// One live table: its rings, its indexes, and the locking between writers and readers.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/buffer_pool.h"
#include "core/episode_index.h"
#include "core/leases.h"
#include "core/memory_budget.h"
#include "core/mutex.h"
#include "core/pin.h"
#include "core/query.h"
#include "core/random.h"
#include "core/rings.h"
#include "core/steps.h"
#include "core/uniform_selector.h"
#include "core/wait.h"

namespace replayring {

struct LeaseState {
  std::vector<int64_t> envs;
  uint64_t sequence = 0;  // Of the last append stored.
};

// Thread-safe.
//
// One mutex guards the indexes, and an append holds it throughout. A reader holds it only to choose and pin its
// slices, and gathers without it. A change to a pinned step waits for those gathers, and holds back new ones so that
// it cannot starve. A pin never waits on a client, so these waits are short and take no deadline.
class TableStore {
 public:
  static absl::StatusOr<std::shared_ptr<TableStore>> Create(const Table& table, MemoryBudget& budget,
                                                            std::shared_ptr<Executor> executor);

  TableStore(Table table, Reservation reservation, Rings rings, EpisodeIndex index, std::shared_ptr<Executor> executor);

  const Table& table() const { return table_; }
  TableInfo Info() const;

  // With `existing_only`, fails rather than make a new lease.
  absl::StatusOr<LeaseState> OpenLease(const LeaseRequest& request, bool existing_only = false);
  // Returns the sequence number of the writer's last append.
  absl::StatusOr<uint64_t> RenewLease(uint64_t writer_id);
  // Interrupts the writer's open episodes and frees its environments. Does nothing if it has no lease.
  void CloseLease(uint64_t writer_id);
  // Counts one tick of silence against every lease, and closes those that expire.
  void TickLeases();

  // Stores all of `steps` or none. A writer's sequence numbers count from 1, and a repeated one is dropped.
  absl::Status Append(uint64_t writer_id, uint64_t sequence, const Steps& steps);

  // Waits until the query can be answered. See BatchPlan for `out`.
  absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Allocator allocate, Wait& wait);

  void Clear();
  // Fails all present and future requests with `reason`.
  void Close(const absl::Status& reason);

 private:
  absl::StatusOr<Leases::Lease*> FindLease(uint64_t writer_id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitUnpinned(uint64_t writer_id, absl::FunctionRef<bool(Pin&)> blocks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Overwrites(const Steps& steps, Pin& pin) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Store(const Steps& steps, const std::vector<const Array*>& arrays) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status AwaitTurn() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the number of eligible starts.
  absl::StatusOr<int64_t> Select(const UniformDraw& draw, int64_t length, const UniformSelector::Output& output,
                                 Wait& wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Unpin(Pin* pin);

  const Table table_;
  const Reservation reservation_;
  const Rings rings_;
  const std::shared_ptr<Executor> executor_;

  mutable Mutex mutex_;
  CondVar readers_;  // More steps, the last hold on readers gone, or closed.
  CondVar writers_;  // A pin gone.
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  EpisodeIndex index_ ABSL_GUARDED_BY(mutex_);
  Leases leases_ ABSL_GUARDED_BY(mutex_);
  std::vector<Pin*> pins_ ABSL_GUARDED_BY(mutex_);
  int64_t waiting_writers_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t appended_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t sampled_ ABSL_GUARDED_BY(mutex_) = 0;
  Random seeds_ ABSL_GUARDED_BY(mutex_){RandomId()};  // For draws that bring none.
  // Scratch for one append. Between uses, `incoming_` is all zeros.
  std::vector<int64_t> incoming_ ABSL_GUARDED_BY(mutex_);
  AppendPlan append_plan_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
