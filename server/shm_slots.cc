#include "server/shm_slots.h"

#include <algorithm>

#include "core/buffer_pool.h"
#include "core/status.h"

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

absl::StatusOr<Buffer> ShmSlots::Prepare(int64_t bytes) {
  bytes = BufferPool::BlockSize(bytes);
  if (const auto found = std::ranges::find(idle_, bytes, &Slot::bytes); found != idle_.end()) {
    idle_.splice(idle_.begin(), idle_, found);
    return found->mapping->memory();
  }
  while (!idle_.empty() && !budget_.CheckTransit(bytes).ok()) DropOldest();
  RR_ASSIGN_OR_RETURN(Reservation reservation, budget_.ReserveTransit(bytes));
  RR_ASSIGN_OR_RETURN(FileDescriptor file, CreateSharedMemory(bytes));
  RR_ASSIGN_OR_RETURN(std::shared_ptr<SharedMapping> mapping, SharedMapping::Open(file, bytes));
  idle_.push_front({++last_id_, bytes, std::move(reservation), std::move(mapping), std::move(file)});
  return idle_.front().mapping->memory();
}

ShmSlots::Delivery ShmSlots::Deliver() {
  Slot& slot = idle_.front();
  const int64_t held = TotalBytes(held_);
  const bool within_quota =
      held_.size() < kHeldOfAnySize || (held_.size() < kMostHeld && held + slot.bytes <= kMostHeldBytes);
  // The more that a client holds, the more must be left over, so that it cannot crowd out the others.
  const bool keep = within_quota && budget_.CheckTransit(held + slot.bytes).ok();
  if (keep) held_.splice(held_.end(), idle_, idle_.begin());
  return {slot.id, slot.mapping->memory().get(), slot.bytes, std::move(slot.unsent), !keep};
}

std::vector<uint64_t> ShmSlots::Trim() {
  while (idle_.size() > BufferPool::kMostIdleBlocks || TotalBytes(idle_) > BufferPool::kMostIdleBytes) DropOldest();
  return std::exchange(dropped_, {});
}

void ShmSlots::DropOldest() {
  if (!idle_.back().unsent.valid()) dropped_.push_back(idle_.back().id);
  idle_.pop_back();
}

}  // namespace replayring
