#include "core/device/cuda/blocks.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/device/cuda/gpu.h"

namespace replayring {

Retired::~Retired() {
  for (const Event& event : busy_) event->Await().IgnoreError();  // A GPU that has failed reads nothing more.
}

bool Retired::Idle() {
  while (!busy_.empty() && busy_.back()->Done()) busy_.pop_back();
  return busy_.empty();
}

GpuBlock::~GpuBlock() {
  if (guard_.forked()) return;
  std::vector<Event> busy = std::move(reads_);
  if (ready_ != nullptr) busy.push_back(std::move(ready_));
  Retired retired(std::move(memory_), std::move(busy));
  if (loans_ != nullptr) {
    loans_->Return(std::move(retired), bytes_, std::move(release_));
  } else if (release_) {
    release_(std::move(retired));
  }
}

void GpuBlock::set_ready(Event event) {
  const MutexLock lock(mutex_);
  ready_ = std::move(event);
}

Event GpuBlock::ready() const {
  const MutexLock lock(mutex_);
  return ready_;
}

absl::Status GpuBlock::AwaitReady() const {
  RR_RETURN_IF_ERROR(guard_.Check());
  const Event event = ready();
  return event != nullptr ? event->Await() : absl::OkStatus();
}

absl::Status GpuBlock::Follow(GpuStream stream) const {
  RR_RETURN_IF_ERROR(guard_.Check());
  const Event event = ready();
  return event != nullptr ? gpu_.Follow(stream, event) : absl::OkStatus();
}

void GpuBlock::KeepUntil(Event event) {
  const MutexLock lock(mutex_);
  reads_.erase(reads_.begin(), std::ranges::find_if_not(reads_, &GpuEvent::Done));
  reads_.push_back(std::move(event));
}

void GpuBlock::LendThrough(GpuLoans& loans) {
  const MutexLock lock(mutex_);
  // One borrower cannot speak for another, so a block with two kinds of them waits for all streams.
  loans_ = loans_ == nullptr || loans_ == &loans ? &loans : &gpu_.loans();
}

Array GpuBlock::Adopt(const Array& array) {
  Array adopted(array.bytes(), array.dtype(), array.shape(), array.strides(), shared_from_this());
  adopted.gpu_ = gpu_.index();
  adopted.block_ = this;
  return adopted;
}

absl::StatusOr<std::shared_ptr<GpuBlock>> BlockPool::Acquire(int64_t bytes) {
  RR_RETURN_IF_ERROR(guard_.Check());
  constexpr int64_t kLeastBytes = 16 << 10;  // So that all small requests share their blocks.
  bytes = BufferPool::BlockSize(std::max(bytes, kLeastBytes));
  Buffer memory = TakeIdle(bytes);
  if (memory == nullptr) {
    RR_ASSIGN_OR_RETURN(memory, (gpu_.*source_)(bytes));
  }
  return std::make_shared<GpuBlock>(
      gpu_, std::move(memory), [this, bytes](Retired retired) { Keep({bytes, std::move(retired)}); }, bytes);
}

Buffer BlockPool::TakeIdle(int64_t bytes) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find_if(kept_, [&](Kept& kept) { return kept.bytes == bytes && kept.memory.Idle(); });
  if (found == kept_.end()) return nullptr;
  Buffer memory = found->memory.Take();
  kept_.erase(found);
  kept_bytes_ -= bytes;
  return memory;
}

void BlockPool::Keep(Kept block) {
  std::list<Kept> surplus;  // Freed once the mutex is released.
  const MutexLock lock(mutex_);
  kept_bytes_ += block.bytes;
  kept_.push_back(std::move(block));
  while (kept_bytes_ > most_ || kept_.size() > kMostBlocks) {
    kept_bytes_ -= kept_.front().bytes;
    surplus.splice(surplus.end(), kept_, kept_.begin());
  }
}

void BlockPool::Trim() {
  std::list<Kept> idle;  // Freed once the mutex is released.
  const MutexLock lock(mutex_);
  for (auto next = kept_.begin(); next != kept_.end();) {
    const auto kept = next++;
    if (!kept->memory.Idle()) continue;
    kept_bytes_ -= kept->bytes;
    idle.splice(idle.end(), kept_, kept);
  }
}

absl::StatusOr<std::shared_ptr<GpuBlock>> AllocateBatchOn(Gpu& gpu, int64_t bytes) {
  return gpu.batches().Acquire(bytes);
}

absl::StatusOr<std::vector<Array>> AllocateGpuArrays(std::span<const ArrayType> types, Gpu& gpu,
                                                     GpuAllocator allocate) {
  std::shared_ptr<GpuBlock> block;
  const auto in_block = [&](int64_t bytes) -> absl::StatusOr<Buffer> {
    RR_ASSIGN_OR_RETURN(block, allocate(gpu, bytes));
    return Buffer(block, block->data());
  };
  RR_ASSIGN_OR_RETURN(std::vector<Array> arrays, AllocateArrays(types, in_block, GpuBlock::kAlignment));
  for (Array& array : arrays) array = block->Adopt(array);
  return arrays;
}

}  // namespace replayring
