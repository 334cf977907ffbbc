// TableStore's lifetime and leases. The files beside this one have its appends, samples and updates.
#include "core/table/table_store.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/cuda/gpu_kernels.h"
#include "core/request/schema.h"
#include "core/selection/prioritized/prioritized_selector.h"
#include "core/selection/queue/queue_selector.h"

namespace replayring {

absl::StatusOr<std::shared_ptr<TableStore>> TableStore::Create(const Table& table, MemoryBudget& budget,
                                                               std::shared_ptr<Executor> executor) {
  RR_RETURN_IF_ERROR(table.Validate());
  int64_t bytes = SizeSum(Rings::HostBytes(table), EpisodeIndex::WorstCaseBytes(table.num_envs, table.capacity));
  for (const Sampler& sampler : table.samplers) {
    bytes = SizeSum(bytes, std::holds_alternative<Queue>(sampler.kind) ? QueueIndex::WorstCaseBytes(table, sampler)
                                                                       : PriorityIndex::Bytes(table));
  }
  absl::StatusOr<Reservation> reservation = budget.ReserveStorage(bytes);
  if (!reservation.ok()) {
    return ResourceExhausted("{} holds {} of steps{} {}", Label(table),
                             FormatBytes(SizeProduct(table.num_envs * table.capacity, RowBytes(table))),
                             GpuIndex(table) ? " on the GPU, and for its indexes" : " and with its indexes",
                             Message(reservation.status()));
  }
  absl::StatusOr<Rings> rings = Rings::Create(table);
  if (!rings.ok()) return Within(Label(table) + " on " + table.device, rings.status());
  std::unique_ptr<Kernels> kernels = MakeCpuKernels(*executor);
  if (rings->gpu() != nullptr) {
    RR_ASSIGN_OR_RETURN(kernels, MakeGpuKernels(*rings->gpu(), *executor));
  }
  RR_ASSIGN_OR_RETURN(EpisodeIndex index, EpisodeIndex::Create(table.num_envs, table.capacity));
  auto store = std::make_shared<TableStore>(table, *std::move(reservation), *std::move(rings), std::move(index),
                                            std::move(executor), std::move(kernels));
  RR_RETURN_IF_ERROR(store->CreateSamplers());
  return store;
}

absl::Status TableStore::CreateSamplers() {
  const MutexLock lock(mutex_);
  for (const Sampler& sampler : table_.samplers) {
    if (std::holds_alternative<Queue>(sampler.kind)) {
      samplers_.push_back(std::make_unique<QueueIndex>(table_, sampler, index_));
    } else {
      RR_ASSIGN_OR_RETURN(samplers_.emplace_back(), PriorityIndex::Create(table_, sampler, index_, *executor_));
    }
  }
  return absl::OkStatus();
}

TableStore::TableStore(Table table, Reservation reservation, Rings rings, EpisodeIndex index,
                       std::shared_ptr<Executor> executor, std::unique_ptr<Kernels> kernels)
    : table_(std::move(table)),
      reservation_(std::move(reservation)),
      rings_(std::move(rings)),
      executor_(std::move(executor)),
      kernels_(std::move(kernels)),
      index_(std::move(index)),
      leases_(table_.num_envs),
      gate_(table_, index_, samplers_, leases_),
      incoming_(table_.num_envs) {}

TableInfo TableStore::Info() const {
  TableInfo info{.table = table_};
  const MutexLock lock(mutex_);
  info.steps = index_.steps();
  info.appended = appended_;
  info.sampled = sampled_;
  info.writers = leases_.size();
  info.stale_updates = stale_updates_;
  info.dropped = Dropped();
  return info;
}

uint64_t TableStore::changes() const {
  const MutexLock lock(mutex_);
  return edits_ + appended_ + sampled_;
}

int64_t TableStore::Dropped() const {
  int64_t dropped = 0;
  for (const auto& sampler : samplers_) dropped += sampler->dropped();
  return dropped;
}

void TableStore::StartStats() {
  const MutexLock lock(mutex_);
  restored_ = {
      .table = {}, .appended = appended_, .sampled = sampled_, .dropped = Dropped(), .stale_updates = stale_updates_};
}

TableStats TableStore::Stats() {
  const MutexLock lock(mutex_);
  return {.name = table_.name,
          .device = table_.device,
          .id = id_,
          .room = table_.num_envs * table_.capacity,
          .num_envs = table_.num_envs,
          .steps = index_.steps(),
          .writers = leases_.size(),
          .leased_envs = leases_.leased(),
          .appended = appended_ - restored_.appended,
          .sampled = sampled_ - restored_.sampled,
          .dropped = Dropped() - restored_.dropped,
          .stale_updates = stale_updates_ - restored_.stale_updates,
          .activity = meter_.Read()};
}

absl::Status TableStore::Block(WaitReason why, CondVar& changed, Wait& wait, absl::FunctionRef<Obstacle()> obstacle) {
  meter_.BeginWait(why);
  const absl::Cleanup end_wait = [&] { meter_.EndWait(why); };
  return wait.Block(mutex_, changed, obstacle);
}

// Gathers in progress read on undisturbed: an append checks the pins before it reuses a position.
void TableStore::Clear() {
  const MutexLock lock(mutex_);
  index_.Clear();
  for (const auto& sampler : samplers_) sampler->Clear();
  gate_.Reset();
  ++edits_;
  writers_.NotifyAll();
}

void TableStore::Close(const absl::Status& reason) {
  const MutexLock lock(mutex_);
  closed_ = reason;
  writers_.NotifyAll();
  readers_.NotifyAll();
}

// The indexes have moved on without the rings, so nothing more may be served.
absl::Status TableStore::CloseIfFailed(const absl::Status& status) {
  if (status.ok()) return status;
  closed_ = failure_ =
      FailedPrecondition("{}: its steps are lost, because the GPU failed: {}", Label(table_), Message(status));
  LogWarning(Message(closed_));
  writers_.NotifyAll();
  readers_.NotifyAll();
  return closed_;
}

absl::StatusOr<LeaseState> TableStore::OpenLease(const LeaseRequest& request, bool existing_only) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  const bool revive = existing_only && !request.envs.empty() && leases_.HasExpired(request.writer_id);
  if (existing_only && !revive) RR_RETURN_IF_ERROR(FindLease(request.writer_id).status());
  const absl::StatusOr<Leases::Lease*> lease = revive ? leases_.Revive(request) : leases_.Acquire(request);
  if (!lease.ok()) return Within(Label(table_), lease.status());
  gate_.NoteLeasesChanged();
  return LeaseState{(*lease)->envs, (*lease)->sequence, leases_.Former(request.writer_id), (*lease)->revivals};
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

void TableStore::InterruptEpisode(int64_t env) {
  const RingExtent& ring = index_.rings()[env];
  if (ring.open_start == ring.head) return;
  rings_.flag(env, (ring.head - 1) % table_.capacity) |= kStepLast | kStepInterrupted;
  index_.EndEpisode(env, ring.head);
  ++edits_;
  for (const auto& sampler : samplers_) sampler->Interrupt(env);
}

WriterProgress TableStore::CloseLease(uint64_t writer_id, bool expired) {
  const MutexLock lock(mutex_);
  const Leases::Lease* lease = leases_.Renew(writer_id);
  const std::vector<int64_t> envs = lease != nullptr ? lease->envs : std::vector<int64_t>();
  const std::span<const RingExtent> extents = index_.rings();
  AwaitUnpinned(writer_id, [&](Pin& pin) {
    return std::ranges::any_of(envs, [&](int64_t env) { return pin.Blocks(env, extents[env].head); });
  });
  lease = leases_.Renew(writer_id);
  // Another call may have closed it meanwhile, and yet another have opened it with other environments.
  if (lease != nullptr && lease->envs != envs) return leases_.Former(writer_id);
  const bool held = lease != nullptr;
  leases_.Release(writer_id, expired);
  if (!held) return leases_.Former(writer_id);
  for (const int64_t env : envs) InterruptEpisode(env);
  gate_.NoteLeasesChanged();
  writers_.NotifyAll();
  readers_.NotifyAll();
  return leases_.Former(writer_id);
}

void TableStore::TickLeases() {
  std::vector<uint64_t> expired;
  {
    const MutexLock lock(mutex_);
    expired = leases_.Tick();
  }
  for (const uint64_t writer_id : expired) {
    meter_.CountExpiredLease();
    CloseLease(writer_id, /*expired=*/true);
    LogWarning(Label(table_) + ": a silent writer's lease expired; its open episodes are marked as interrupted");
  }
}

// Returns whether it had to wait. The lease may then be gone, or have moved on.
bool TableStore::AwaitUnpinned(uint64_t writer_id, absl::FunctionRef<bool(Pin&)> blocks) {
  const auto pin_blocks = [&](Pin* pin) { return blocks(*pin); };
  if (std::ranges::none_of(pins_, pin_blocks)) return false;
  ++waiting_writers_;
  const Leases::Lease* const lease = leases_.Renew(writer_id);
  const std::shared_ptr<void> keep_alive = lease != nullptr ? lease->keep_alive : nullptr;
  while (std::ranges::any_of(pins_, pin_blocks)) writers_.Wait(mutex_);
  if (--waiting_writers_ == 0) readers_.NotifyAll();
  return true;
}

}  // namespace replayring
