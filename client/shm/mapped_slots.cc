#include "client/shm/mapped_slots.h"

#include <cstring>
#include <list>
#include <vector>

#include "core/base/status.h"
#include "core/device/cuda/arrays.h"
#include "core/os/fork.h"

namespace replayring {
namespace {

absl::Status UnknownSlot() { return DataLoss("the server sent a batch in shared memory that it never handed over"); }

// The server may fill a lent slot again at the next request, so the copy is finished here.
absl::StatusOr<std::shared_ptr<GpuBlock>> CopyLent(Gpu& gpu, std::byte* memory, int64_t bytes) {
  RR_ASSIGN_OR_RETURN(std::shared_ptr<GpuBlock> block, gpu.batches().Acquire(bytes));
  const GpuStream stream = gpu.stream(Gpu::Direction::kToGpu);
  const Array copy = block->Adopt(Array(block->data(), DType::kUInt8, {bytes})).OnGpu(gpu.index(), stream);
  RR_RETURN_IF_ERROR(ConvertOnGpu(Array(memory, DType::kUInt8, {bytes}).OnGpu(gpu.index(), stream), copy));
  RR_RETURN_IF_ERROR(block->AwaitReady());
  return block;
}

}  // namespace

// The slots whose last view has died. Thread-safe.
class MappedSlots::Returns {
 public:
  // Makes room for so many slots, so that a batch's deleter need not allocate.
  void Reserve(size_t slots) {
    const MutexLock lock(mutex_);
    released_.reserve(slots);
  }

  void Add(uint64_t slot) {
    const MutexLock lock(mutex_);
    released_.push_back(slot);
  }

  void Add(uint64_t slot, Retired memory) {
    const MutexLock lock(mutex_);
    on_gpu_.emplace_back(slot, std::move(memory));
  }

  void MoveTo(v1::ShmRequest& request) {
    const MutexLock lock(mutex_);
    request.mutable_released()->Assign(released_.begin(), released_.end());
    released_.clear();
    on_gpu_.remove_if([&](std::pair<uint64_t, Retired>& slot) {
      const bool idle = slot.second.Idle();
      if (idle) request.add_released(slot.first);
      return idle;
    });
  }

 private:
  Mutex mutex_;
  std::vector<uint64_t> released_ ABSL_GUARDED_BY(mutex_);
  std::list<std::pair<uint64_t, Retired>> on_gpu_ ABSL_GUARDED_BY(mutex_);  // Streams may still read these.
};

MappedSlots::MappedSlots() : returns_(MakeSharedUnlessForked<Returns>()) {}

absl::StatusOr<WholePayload> MappedSlots::Take(const v1::ShmResponse& response, const FileDescriptor& file,
                                               BufferPool& pool) {
  const uint64_t id = response.slot();
  if (const int64_t bytes = response.slot_bytes(); bytes > 0) {
    RR_ASSIGN_OR_RETURN(on_host_[id], SharedMapping::Open(file, bytes));
    returns_->Reserve(on_host_.size());
  }
  const auto found = on_host_.find(id);
  if (found == on_host_.end()) return UnknownSlot();
  const std::shared_ptr<SharedMapping>& mapping = found->second;
  std::byte* const memory = mapping->memory().get();
  const int64_t bytes = mapping->bytes();
  if (response.lent()) {
    RR_ASSIGN_OR_RETURN(Buffer copy, pool.Acquire(bytes));
    std::memcpy(copy.get(), memory, bytes);
    return WholePayload{std::move(copy), bytes};
  }
  mapping->set_viewed(true);
  const auto give_back = [id, mapping, returns = std::weak_ptr(returns_), guard = ForkGuard()](std::byte*) {
    mapping->set_viewed(false);
    if (guard.forked()) return;
    if (const auto live = returns.lock()) live->Add(id);
  };
  return WholePayload{Buffer(memory, give_back), bytes};
}

absl::StatusOr<GpuPayload> MappedSlots::Take(const v1::GpuSlot& slot) {
  const auto found = on_gpu_.find(slot.slot());
  if (found == on_gpu_.end()) return UnknownSlot();
  const auto& [gpu, memory, bytes] = found->second;
  if (slot.lent()) {
    RR_ASSIGN_OR_RETURN(std::shared_ptr<GpuBlock> copy, CopyLent(*gpu, memory.get(), bytes));
    return GpuPayload{std::move(copy), bytes};
  }
  const auto give_back = [id = slot.slot(), returns = std::weak_ptr(returns_)](Retired retired) {
    if (const auto live = returns.lock()) live->Add(id, std::move(retired));
  };
  return GpuPayload{std::make_shared<GpuBlock>(*gpu, memory, give_back, bytes), bytes};
}

absl::Status MappedSlots::Add(const v1::GpuSlot& slot, const FileDescriptor& file) {
  RR_ASSIGN_OR_RETURN(Gpu* const gpu, Gpu::OpenByUuid(slot.gpu()));
  if (slot.bytes() < 1 || slot.bytes() >= kHugeSize) return UnknownSlot();
  RR_ASSIGN_OR_RETURN(Buffer memory, gpu->OpenShared(file, slot.bytes()));
  on_gpu_[slot.slot()] = {gpu, std::move(memory), slot.bytes()};
  return absl::OkStatus();
}

void MappedSlots::Drop(uint64_t id) {
  on_host_.erase(id);
  on_gpu_.erase(id);
}

void MappedSlots::ListReleased(v1::ShmRequest& request) { returns_->MoveTo(request); }

}  // namespace replayring
