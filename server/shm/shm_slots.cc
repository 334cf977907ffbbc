#include "server/shm/shm_slots.h"

#include <algorithm>
#include <atomic>

#include "core/base/status.h"
#include "core/memory/buffer_pool.h"
#include "core/os/shared_memory.h"

namespace replayring {
namespace {

template <typename Slots>
int64_t TotalBytes(const Slots& slots) {
  int64_t bytes = 0;
  for (const auto& slot : slots) bytes += slot.bytes;
  return bytes;
}

}  // namespace

void ShmSlots::Release(uint64_t id) {
  const auto found = std::ranges::find(held_, id, &Slot::id);
  if (found != held_.end()) idle_.splice(idle_.begin(), held_, found);
}

absl::StatusOr<Buffer> ShmSlots::Prepare(int64_t bytes, Wait& wait) {
  bytes = BufferPool::BlockSize(bytes);
  if (const auto found = std::ranges::find(idle_, bytes, &Slot::bytes); found != idle_.end()) {
    idle_.splice(idle_.begin(), idle_, found);
    return found->memory;
  }
  static std::atomic<uint64_t> last_id = 0;
  Slot slot{++last_id, bytes, {}, {}, {}};
  absl::Status status = Allocate(slot, wait);
  while (absl::IsResourceExhausted(status) && !idle_.empty()) {
    DropOldest();
    status = Allocate(slot, wait);
  }
  RR_RETURN_IF_ERROR(status);
  return idle_.emplace_front(std::move(slot)).memory;
}

absl::Status ShmSlots::Allocate(Slot& slot, Wait& wait) {
  if (gpu_ != nullptr) {
    RR_ASSIGN_OR_RETURN(Gpu::Shared shared, gpu_->CreateShared(slot.bytes));
    slot.memory = std::move(shared.memory);
    slot.unsent = std::move(shared.file);
    return absl::OkStatus();
  }
  RR_ASSIGN_OR_RETURN(Reservation reservation, budget_.ReserveTransit(Traffic::kShared, slot.bytes, wait));
  RR_ASSIGN_OR_RETURN(slot.unsent, CreateSharedMemory(slot.bytes));
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<SharedMapping> mapping, SharedMapping::Open(slot.unsent, slot.bytes));
  slot.memory = Buffer(mapping, mapping->memory().get());
  slot.reservation = std::move(reservation);
  return absl::OkStatus();
}

ShmSlots::Handover ShmSlots::HandOver() {
  Slot& slot = idle_.front();
  const int64_t held = TotalBytes(held_);
  const bool within_quota =
      held_.size() < kHeldOfAnySize || (held_.size() < kMostHeld && held + slot.bytes <= kMostHeldBytes);
  // The more that a client holds, the more must be left over, so that it cannot crowd out the others.
  const bool keep = within_quota && (gpu_ != nullptr || held + slot.bytes <= budget_.FreeForTransit());
  if (keep) held_.splice(held_.end(), idle_, idle_.begin());
  return {slot.id, slot.memory.get(), slot.bytes, std::move(slot.unsent), !keep};
}

std::vector<uint64_t> ShmSlots::Trim() {
  // Nothing can take an idle slot back between requests, so they never keep more than they leave to others.
  const auto most_bytes = [this] {
    return gpu_ != nullptr ? BufferPool::kMostIdleBytes
                           : std::min(BufferPool::kMostIdleBytes, budget_.FreeForTransit());
  };
  while (idle_.size() > BufferPool::kMostIdleBlocks || (!idle_.empty() && TotalBytes(idle_) > most_bytes()))
    DropOldest();
  return std::exchange(dropped_, {});
}

void ShmSlots::DropOldest() {
  if (!idle_.back().unsent.valid()) dropped_.push_back(idle_.back().id);
  idle_.pop_back();
}

}  // namespace replayring
