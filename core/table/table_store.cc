#include "core/table/table_store.h"

#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/table/append.h"
#include "core/table/sample.h"
#include "core/table/shard_calls.h"
#include "core/table/snapshot.h"
#include "core/table/table_builder.h"
#include "core/table/update.h"
#include "core/table/writers.h"

namespace replayring {

absl::StatusOr<std::shared_ptr<TableStore>> TableStore::Create(const Table& table, MemoryBudget& budget,
                                                               std::shared_ptr<Executor> executor,
                                                               const Registry& registry) {
  constexpr int64_t kHeapBytes = 16 << 10;  // For the table's settings, and its parts other than their arrays.
  RR_RETURN_IF_ERROR(table.Validate());
  auto state = std::make_shared<TableState>(table, registry, std::move(executor));
  absl::StatusOr<Reservation> reservation = budget.ReserveStorage(SizeSum(state->arena.host_bytes(), kHeapBytes));
  if (!reservation.ok()) {
    return ResourceExhausted("{} holds {} of steps{} {}", Label(table),
                             FormatBytes(SizeProduct(table.num_envs * table.capacity, RowBytes(table))),
                             GpuIndex(table) ? " on the GPU, and for its indexes" : " and with its indexes",
                             Message(reservation.status()));
  }
  state->reservation = *std::move(reservation);
  RR_RETURN_IF_ERROR(
      Within(Label(table) + " on " + table.device, state->contents.storage().Open(state->arena, *state->executor)));
  return std::make_shared<TableStore>(std::move(state));
}

const Table& TableStore::table() const { return state_->table; }

uint64_t TableStore::id() const { return state_->id; }

uint64_t TableStore::changes() const {
  const MutexLock lock(state_->mutex);
  return state_->revision;
}

TableInfo TableStore::Info() const {
  TableInfo info{.table = table()};
  const MutexLock lock(state_->mutex);
  info.steps = state_->contents.episodes().steps();
  info.appended = state_->counters.appended;
  info.sampled = state_->counters.sampled + state_->undelivered;
  info.writers = state_->leases.size();
  info.stale_updates = state_->counters.stale_updates;
  info.dropped = state_->contents.dropped();
  return info;
}

TableStats TableStore::Stats() {
  TableState& state = *state_;
  const MutexLock lock(state.mutex);
  return {.name = state.table.name,
          .device = state.table.device,
          .id = state.id,
          .room = state.table.num_envs * state.table.capacity,
          .num_envs = state.table.num_envs,
          .steps = state.contents.episodes().steps(),
          .writers = state.leases.size(),
          .leased_envs = state.leases.leased(),
          .appended = state.counters.appended - state.restored.appended,
          .sampled = state.counters.sampled - state.restored.sampled,
          .dropped = state.contents.dropped() - state.restored_dropped,
          .stale_updates = state.counters.stale_updates - state.restored.stale_updates,
          .activity = state.meter.Read()};
}

absl::StatusOr<LeaseState> TableStore::OpenLease(const LeaseRequest& request, bool existing_only) {
  const MutexLock lock(state_->mutex);
  return replayring::OpenLease(*state_, request, existing_only);
}

absl::StatusOr<uint64_t> TableStore::RenewLease(uint64_t writer_id) {
  const MutexLock lock(state_->mutex);
  RR_ASSIGN_OR_RETURN(const Leases::Lease* const lease, replayring::RenewLease(*state_, writer_id));
  return lease->sequence;
}

absl::StatusOr<WriterProgress> TableStore::CloseLease(uint64_t writer_id, Wait& wait) {
  const MutexLock lock(state_->mutex);
  RR_RETURN_IF_ERROR(replayring::CloseLease(*state_, writer_id, /*expired=*/false, wait));
  return state_->leases.Former(writer_id);
}

void TableStore::TickLeases() {
  int64_t closed = 0;
  {
    const MutexLock lock(state_->mutex);
    for (const uint64_t writer_id : state_->leases.Tick()) {
      Wait wait(0);  // If the table stays busy, the next tick tries again.
      if (!replayring::CloseLease(*state_, writer_id, /*expired=*/true, wait).ok()) break;
      state_->meter.CountExpiredLease();
      ++closed;
    }
  }
  for (; closed > 0; --closed) {
    LogWarning(Label(table()) + ": a silent writer's lease expired; its open episodes are marked as interrupted");
  }
}

absl::Status TableStore::Append(uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait) {
  return RunAppendCall(*state_, writer_id, sequence, steps, wait);
}

absl::Status TableStore::CheckAppend(const Steps& steps) {
  RR_RETURN_IF_ERROR(Within(Label(table()), CheckRunsAndFlags(steps)));
  for (const int32_t env : steps.envs) {
    RR_RETURN_IF_ERROR(Within(Label(table()), CheckRange("an environment's id", env, 0, table().num_envs - 1)));
  }
  const MutexLock lock(state_->mutex);
  RR_RETURN_IF_ERROR(state_->closed);
  return state_->flow.CheckAppend(steps);
}

absl::Status TableStore::Apply(const SliceUpdate& update, Allocator allocate, Wait& wait) {
  const Clock::time_point began = Clock::now();
  RR_RETURN_IF_ERROR(CheckUpdate(update));
  RR_RETURN_IF_ERROR(update.priorities ? SetPriorities(*state_, update, *update.priorities)
                                       : SetFields(*state_, update, allocate, wait));
  state_->meter.CountCall(Operation::kUpdate, began);
  return absl::OkStatus();
}

void TableStore::FinishUpdates() {
  const MutexLock lock(state_->mutex);
  for (size_t i = 0; i < table().samplers.size(); ++i) state_->contents.selector(i).FinishUpdates();
}

absl::StatusOr<BatchData> TableStore::Sample(const Query& query, const Arrays& out, Allocator allocate, Wait& wait,
                                             GpuAllocator allocate_on_gpu) {
  const Clock::time_point began = Clock::now();
  state_->meter.SeeLearner(query.client_id);
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(state_->table, query));
  const BatchPlan::Source source{state_->table, state_->contents.storage(), query, resolved};
  RR_ASSIGN_OR_RETURN(BatchPlan plan, BatchPlan::Create(source, query.batch_size(), out, allocate, allocate_on_gpu));
  absl::StatusOr<BatchData> batch = std::holds_alternative<DrawRequest>(query.slices)
                                        ? DrawBatch(state_, source, plan, wait)
                                        : ReadBatch(*state_, source, plan, wait);
  if (batch.ok()) {
    batch->table_id = state_->id;
    state_->meter.CountCall(Operation::kSample, began);
  }
  return batch;
}

absl::StatusOr<Availability> TableStore::Weigh(const Query& query, bool peek, Wait& wait) {
  return WeighShard(*state_, query, peek, wait);
}

absl::Status TableStore::Charge(const Query& query, int64_t slices) { return ChargeShard(*state_, query, slices); }

// Gathers and snapshots in progress read on undisturbed, because no row is changed.
void TableStore::Clear() {
  const MutexLock lock(state_->mutex);
  state_->contents.Clear();
  state_->flow.Reset();
  ++state_->revision;
  state_->waiters.WakeAll();
}

void TableStore::Close(const absl::Status& reason) {
  const MutexLock lock(state_->mutex);
  state_->closed = reason;
  state_->waiters.WakeAll();
}

absl::StatusOr<std::unique_ptr<Snapshot>> TableStore::TakeSnapshot(uint64_t run_id, UnsavedRows::Patience patience) {
  return Snapshot::Take(state_, run_id, std::move(patience));
}

std::unique_ptr<TableBuilder> TableStore::Restore(SavedTable saved) {
  return std::make_unique<TableBuilder>(state_, std::move(saved));
}

}  // namespace replayring
