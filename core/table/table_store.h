#pragma once

#include <memory>

#include "core/batch/batch_data.h"
#include "core/memory/memory_budget.h"
#include "core/request/query.h"
#include "core/request/stats.h"
#include "core/request/update.h"
#include "core/table/leases.h"
#include "core/table/registry.h"
#include "core/table/unsaved_rows.h"

namespace replayring {

class Snapshot;
class TableBuilder;
struct SavedTable;
struct TableState;

// One live table, as a server's transports use it. A call that fails, or throws std::bad_alloc, has changed nothing.
// Thread-safe.
class TableStore {
 public:
  static absl::StatusOr<std::shared_ptr<TableStore>> Create(const Table& table, MemoryBudget& budget,
                                                            std::shared_ptr<Executor> executor,
                                                            const Registry& registry = Registry::BuiltIn());
  explicit TableStore(std::shared_ptr<TableState> state) : state_(std::move(state)) {}

  const Table& table() const;
  uint64_t id() const;
  // Grows whenever anything changes that a checkpoint holds.
  uint64_t changes() const;
  TableInfo Info() const;
  // Its totals leave out what a checkpoint has restored, which would look like a burst.
  TableStats Stats();

  // With `existing_only`, it finds the writer's lease or revives its expired one, and otherwise fails.
  absl::StatusOr<LeaseState> OpenLease(const LeaseRequest& request, bool existing_only = false);
  // Returns the sequence number of the writer's last append.
  absl::StatusOr<uint64_t> RenewLease(uint64_t writer_id);
  // Interrupts the writer's open episodes and frees its environments. Does nothing if it has no lease.
  // Returns what the table has of the writer.
  absl::StatusOr<WriterProgress> CloseLease(uint64_t writer_id, Wait& wait);
  // Counts one tick of silence against every lease, and closes those that expire.
  void TickLeases();

  // Stores all of `steps` or none, once the limiter, the queues and a checkpoint let them in. A writer's sequence
  // numbers count from 1, and a repeated one is dropped. A writer that never repeats itself passes 0.
  absl::Status Append(uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait);
  // Whether a blocking queue would refuse `steps`, whose fields may be missing.
  absl::Status CheckAppend(const Steps& steps);

  // Applies all of `update` or none. Values of another dtype are converted in memory from `allocate`.
  absl::Status Apply(const SliceUpdate& update, Allocator allocate, Wait& wait);
  // Optional: finishes the work that Apply() put off. Call it once the sender has its answer.
  void FinishUpdates();

  // Waits until the query can be answered. See BatchPlan for `out`. Slices from a queue come with a Delivery.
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

  absl::StatusOr<std::unique_ptr<Snapshot>> TakeSnapshot(uint64_t run_id, UnsavedRows::Patience patience = {});
  // For a table that is new, and that nothing else uses until the builder has finished.
  std::unique_ptr<TableBuilder> Restore(SavedTable saved);

 private:
  const std::shared_ptr<TableState> state_;
};

}  // namespace replayring
