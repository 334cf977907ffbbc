// One live table: its rings, its indexes, and the locking between writers and readers.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/base/random.h"
#include "core/base/wait.h"
#include "core/batch/batch_data.h"
#include "core/device/cuda/blocks.h"
#include "core/device/kernels.h"
#include "core/index/episode_index.h"
#include "core/memory/buffer_pool.h"
#include "core/memory/memory_budget.h"
#include "core/request/query.h"
#include "core/request/schema.h"
#include "core/request/steps.h"
#include "core/request/update.h"
#include "core/storage/rings.h"
#include "core/table/gate.h"
#include "core/table/leases.h"
#include "core/table/meter.h"
#include "core/table/pin.h"
#include "core/table/repeat_filter.h"

namespace replayring {

struct LeaseState {
  std::vector<int64_t> envs;
  uint64_t sequence = 0;         // Of the last append stored.
  WriterProgress restored = {};  // What a checkpoint had of the writer.
  uint64_t revivals = 0;
};

// Thread-safe.
//
// One mutex guards the indexes, and an append or an update holds it while it copies. A reader holds it only to choose
// and pin its slices, and gathers without it. A change to a pinned step waits for those gathers, and holds back new
// ones so that it cannot starve. A pin never waits on a client, so these waits are short and take no deadline.
//
// On a GPU the same holds for queuing the work, and the table's stream keeps that order.
class TableStore {
 public:
  static absl::StatusOr<std::shared_ptr<TableStore>> Create(const Table& table, MemoryBudget& budget,
                                                            std::shared_ptr<Executor> executor);

  TableStore(Table table, Reservation reservation, Rings rings, EpisodeIndex index, std::shared_ptr<Executor> executor,
             std::unique_ptr<Kernels> kernels);

  const Table& table() const { return table_; }
  uint64_t id() const { return id_; }
  // Grows whenever anything changes that a checkpoint holds.
  uint64_t changes() const;
  TableInfo Info() const;
  TableStats Stats();
  // Leaves what a checkpoint has restored out of the totals of Stats(), where it would look like a burst.
  void StartStats();

  // With `existing_only`, it finds the writer's lease or revives its expired one, and otherwise fails.
  absl::StatusOr<LeaseState> OpenLease(const LeaseRequest& request, bool existing_only = false);
  // Returns the sequence number of the writer's last append.
  absl::StatusOr<uint64_t> RenewLease(uint64_t writer_id);
  // Interrupts the writer's open episodes and frees its environments. Does nothing if it has no lease.
  // Returns what the table has of the writer.
  WriterProgress CloseLease(uint64_t writer_id, bool expired = false);
  // Counts one tick of silence against every lease, and closes those that expire.
  void TickLeases();

  // Stores all of `steps` or none, once the limiter and the queues let them in. A writer's sequence numbers count
  // from 1, and a repeated one is dropped. A writer that never repeats itself passes 0.
  absl::Status Append(uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait);
  // Whether a blocking queue would refuse `steps`, whose fields may be missing.
  absl::Status CheckAppend(const Steps& steps);

  // Applies all of `update` or none. Values of another dtype are converted in memory from `allocate`.
  absl::Status Apply(const SliceUpdate& update, Allocator allocate, Wait& wait);
  // Optional: finishes the work that Apply() put off. Call it once the sender has its answer.
  void FinishUpdates();

  // Waits until the query can be answered. See BatchPlan for `out`.
  absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Allocator allocate, Wait& wait,
                                   GpuAllocator allocate_on_gpu = AllocateBatchOn);
  // Waits as a draw would, and draws nothing. It is no error if the wait runs out.
  // With `peek` it never waits, and the limiter takes the request for one that other shards will serve.
  absl::StatusOr<Availability> Weigh(const Query& query, bool peek, Wait& wait);
  // Has the limiter count slices that were drawn unpaced, from any shard.
  absl::Status Charge(const Query& query, int64_t slices);

  void Clear();
  // Fails all present and future requests with `reason`.
  void Close(const absl::Status& reason);

 private:
  friend class TableLoader;
  friend class TableSaver;

  void InterruptEpisode(int64_t env) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Leases::Lease*> FindLease(uint64_t writer_id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AwaitUnpinned(uint64_t writer_id, absl::FunctionRef<bool(Pin&)> blocks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Block(WaitReason why, CondVar& changed, Wait& wait, absl::FunctionRef<Obstacle()> obstacle)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t Dropped() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CreateSamplers();
  absl::Status CloseIfFailed(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns the lease, or null if the append is a repeat.
  absl::StatusOr<Leases::Lease*> AwaitRoom(uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Store(const Steps& steps, const MatchedSteps& arrays, Launch& launch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void StoreRun(int32_t env, std::span<const uint8_t> flags, int64_t first_row, int64_t skipped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status CheckIds(std::span<const SliceId> ids) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status SetPriorities(const SliceUpdate& update, const Array& priorities);
  absl::Status Scatter(const SliceUpdate& update, Allocator allocate);

  absl::Status AwaitTurn() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AwaitStarts(const Demand& demand, Wait& wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Select(const Query& query, const ResolvedQuery& resolved, std::span<uint8_t> summaries,
                      Selection& selection, Wait& wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Unpin(Pin* pin);

  const Table table_;
  const uint64_t layout_ = LayoutHash(table_);
  const uint64_t id_ = RandomId();  // Tells its slices from those of any other table, or server run.
  const Reservation reservation_;
  const Rings rings_;
  const std::shared_ptr<Executor> executor_;
  const std::unique_ptr<Kernels> kernels_;  // Done with the rings before they are freed.
  Meter meter_;

  mutable Mutex mutex_;
  CondVar readers_;  // More steps, the last hold on readers gone, or closed.
  CondVar writers_;  // A pin gone, or a change that the gate goes by.
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);  // Of its GPU. The rings then cannot be trusted.
  EpisodeIndex index_ ABSL_GUARDED_BY(mutex_);
  Leases leases_ ABSL_GUARDED_BY(mutex_);
  Gate::Samplers samplers_ ABSL_GUARDED_BY(mutex_);
  Gate gate_ ABSL_GUARDED_BY(mutex_);
  RepeatFilter repeats_ ABSL_GUARDED_BY(mutex_);
  std::vector<Pin*> pins_ ABSL_GUARDED_BY(mutex_);
  int64_t waiting_writers_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t appended_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t sampled_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t stale_updates_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t edits_ ABSL_GUARDED_BY(mutex_) = 0;        // The changes that are neither appends nor draws.
  TableInfo restored_ ABSL_GUARDED_BY(mutex_);        // Only its totals.
  Random seeds_ ABSL_GUARDED_BY(mutex_){RandomId()};  // For draws that bring none.
  // Scratch for one append.
  RowCounter incoming_ ABSL_GUARDED_BY(mutex_);
  AppendPlan append_plan_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
