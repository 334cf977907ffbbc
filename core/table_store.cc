// TableStore's lifetime, leases and appends. Its reading side is in table_store_sample.cc.
#include "core/table_store.h"

#include <algorithm>

#include "core/log.h"
#include "core/schema.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {

absl::StatusOr<std::shared_ptr<TableStore>> TableStore::Create(const Table& table, MemoryBudget& budget,
                                                               std::shared_ptr<Executor> executor) {
  RR_RETURN_IF_ERROR(table.Validate());
  const int64_t bytes = SizeSum(Rings::Bytes(table), EpisodeIndex::WorstCaseBytes(table.num_envs, table.capacity));
  absl::StatusOr<Reservation> reservation = budget.ReserveStorage(bytes);
  if (!reservation.ok()) {
    return ResourceExhausted("{} holds {} of steps and with its indexes {}", Label(table),
                             FormatBytes(SizeProduct(table.num_envs * table.capacity, RowBytes(table))),
                             Message(reservation.status()));
  }
  absl::StatusOr<Rings> rings = Rings::Create(table);
  if (!rings.ok()) return Within(Label(table), rings.status());
  RR_ASSIGN_OR_RETURN(EpisodeIndex index, EpisodeIndex::Create(table.num_envs, table.capacity));
  return std::make_shared<TableStore>(table, *std::move(reservation), *std::move(rings), std::move(index),
                                      std::move(executor));
}

TableStore::TableStore(Table table, Reservation reservation, Rings rings, EpisodeIndex index,
                       std::shared_ptr<Executor> executor)
    : table_(std::move(table)),
      reservation_(std::move(reservation)),
      rings_(std::move(rings)),
      executor_(std::move(executor)),
      index_(std::move(index)),
      leases_(table_.num_envs),
      incoming_(table_.num_envs) {}

TableInfo TableStore::Info() const {
  TableInfo info{.table = table_};
  const MutexLock lock(mutex_);
  info.steps = index_.steps();
  info.appended = appended_;
  info.sampled = sampled_;
  info.writers = leases_.size();
  return info;
}

// Gathers in progress read on undisturbed: an append checks the pins before it reuses a position.
void TableStore::Clear() {
  const MutexLock lock(mutex_);
  index_.Clear();
}

void TableStore::Close(const absl::Status& reason) {
  const MutexLock lock(mutex_);
  closed_ = reason;
  readers_.NotifyAll();
}

absl::StatusOr<LeaseState> TableStore::OpenLease(const LeaseRequest& request, bool existing_only) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  if (existing_only) RR_RETURN_IF_ERROR(FindLease(request.writer_id).status());
  const absl::StatusOr<Leases::Lease*> lease = leases_.Acquire(request);
  if (!lease.ok()) return Within(Label(table_), lease.status());
  return LeaseState{(*lease)->envs, (*lease)->sequence};
}

absl::StatusOr<uint64_t> TableStore::RenewLease(uint64_t writer_id) {
  const MutexLock lock(mutex_);
  RR_ASSIGN_OR_RETURN(const Leases::Lease* lease, FindLease(writer_id));
  return lease->sequence;
}

absl::StatusOr<Leases::Lease*> TableStore::FindLease(uint64_t writer_id) {
  RR_RETURN_IF_ERROR(closed_);
  if (Leases::Lease* lease = leases_.Renew(writer_id)) return lease;
  return FailedPrecondition(
      "{}: the writer has no lease: it expired or was closed, or the table was replaced; open a new writer",
      Label(table_));
}

void TableStore::CloseLease(uint64_t writer_id) {
  const MutexLock lock(mutex_);
  const Leases::Lease* lease = leases_.Renew(writer_id);
  if (lease == nullptr) return;
  const std::vector<int64_t> envs = lease->envs;
  const std::span<const RingExtent> extents = index_.rings();
  AwaitUnpinned(writer_id, [&](Pin& pin) {
    return std::ranges::any_of(envs, [&](int64_t env) { return pin.Blocks(env, extents[env].head); });
  });
  if (leases_.Renew(writer_id) == nullptr) return;  // Another call closed it meanwhile.

  for (const int64_t env : envs) {
    const RingExtent& ring = extents[env];
    if (ring.open_start == ring.head) continue;
    rings_.flag(env, (ring.head - 1) % table_.capacity) |= kStepLast | kStepInterrupted;
    index_.EndEpisode(env, ring.head);
  }
  leases_.Release(writer_id);
  readers_.NotifyAll();
}

void TableStore::TickLeases() {
  std::vector<uint64_t> expired;
  {
    const MutexLock lock(mutex_);
    expired = leases_.Tick();
  }
  for (const uint64_t writer_id : expired) {
    CloseLease(writer_id);
    LogWarning(Label(table_) + ": a silent writer's lease expired; its open episodes are marked as interrupted");
  }
}

// The lease may be gone, or have moved on, when this returns.
void TableStore::AwaitUnpinned(uint64_t writer_id, absl::FunctionRef<bool(Pin&)> blocks) {
  const auto pin_blocks = [&](Pin* pin) { return blocks(*pin); };
  if (std::ranges::none_of(pins_, pin_blocks)) return;
  ++waiting_writers_;
  if (Leases::Lease* lease = leases_.Renew(writer_id)) ++lease->holds;
  while (std::ranges::any_of(pins_, pin_blocks)) writers_.Wait(mutex_);
  if (Leases::Lease* lease = leases_.Renew(writer_id)) --lease->holds;
  if (--waiting_writers_ == 0) readers_.NotifyAll();
}

absl::Status TableStore::Append(uint64_t writer_id, uint64_t sequence, const Steps& steps) {
  RR_ASSIGN_OR_RETURN(const std::vector<const Array*> arrays, CheckSteps(table_, steps));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(FindLease(writer_id).status());
  for (const int32_t env : steps.envs) {
    if (!leases_.Owns(writer_id, env)) {
      return InvalidArgument("{}: environment {} is not leased to this writer", Label(table_), env);
    }
  }
  AwaitUnpinned(writer_id, [&](Pin& pin) ABSL_NO_THREAD_SAFETY_ANALYSIS { return Overwrites(steps, pin); });
  RR_ASSIGN_OR_RETURN(Leases::Lease* const lease, FindLease(writer_id));
  if (sequence <= lease->sequence) return absl::OkStatus();
  if (sequence != lease->sequence + 1) {
    return FailedPrecondition("{}: expected the writer's append number {}, got {}", Label(table_), lease->sequence + 1,
                              sequence);
  }
  Store(steps, arrays);
  lease->sequence = sequence;
  appended_ += steps.rows();
  readers_.NotifyAll();
  return absl::OkStatus();
}

bool TableStore::Overwrites(const Steps& steps, Pin& pin) {
  bool overwrites = false;
  for (size_t run = 0; run < steps.envs.size() && !overwrites; ++run) {
    const int32_t env = steps.envs[run];
    incoming_[env] += steps.lengths[run];
    overwrites = pin.Blocks(env, index_.rings()[env].head + incoming_[env] - table_.capacity);
  }
  for (const int32_t env : steps.envs) incoming_[env] = 0;
  return overwrites;
}

void TableStore::Store(const Steps& steps, const std::vector<const Array*>& arrays) {
  const int64_t capacity = table_.capacity;
  const uint8_t* flags = steps.flags.data<uint8_t>();
  for (size_t run = 0; run < steps.envs.size(); ++run) incoming_[steps.envs[run]] += steps.lengths[run];

  append_plan_.runs.clear();
  int64_t first_row = 0;
  for (size_t run = 0; run < steps.envs.size(); ++run) {
    const int32_t env = steps.envs[run];
    const int64_t rows = steps.lengths[run];
    const RingExtent& ring = index_.rings()[env];
    const int64_t first_step = ring.head;
    // Rows that this same append overwrites are never copied, so no two runs of the plan overlap.
    const int64_t skipped = std::clamp<int64_t>(incoming_[env] - capacity, 0, rows);
    incoming_[env] -= rows;
    index_.Advance(env, rows);

    const int64_t first_position = (first_step + skipped) % capacity;
    int64_t position = first_position;
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t given = flags[first_row + row];
      if (row >= skipped) {
        rings_.flag(env, position) = given | kStepStored | (first_step + row == ring.open_start ? kStepFirst : 0);
        if (++position == capacity) position = 0;
      }
      if (given != 0) index_.EndEpisode(env, first_step + row + 1);
    }

    const auto add_run = [&](int64_t at, int64_t from_row, int64_t count) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      if (count == 0) return;
      append_plan_.runs.push_back(
          {env, static_cast<int32_t>(at), static_cast<int32_t>(from_row), static_cast<int32_t>(count)});
    };
    const int64_t unwrapped = std::min(rows - skipped, capacity - first_position);
    add_run(first_position, first_row + skipped, unwrapped);
    add_run(0, first_row + skipped + unwrapped, rows - skipped - unwrapped);
    first_row += rows;
  }

  append_plan_.copies.clear();
  for (size_t i = 0; i < arrays.size(); ++i) append_plan_.copies.push_back({arrays[i]->bytes(), rings_.field(i)});
  RunAppend(append_plan_, *executor_);
}

}  // namespace replayring
