#include "core/device/cuda/loans.h"

#include <vector>

#include "core/base/status.h"
#include "core/device/cuda/gpu.h"

namespace replayring {

void GpuLoans::Return(Retired memory, int64_t bytes, GpuBlock::Release release) {
  // No more wait for a hand-over than the pool of batches keeps. Otherwise the next batch could lack memory, and the
  // hand-over would overfill the pool and so wait for the GPU.
  {
    const MutexLock lock(mutex_);
    returned_.push_back({std::move(memory), std::move(release)});
    uncounted_bytes_ += bytes;
    if (++uncounted_blocks_ < BlockPool::kMostBlocks && uncounted_bytes_ <= Gpu::kMostIdleBatchBytes) return;
  }
  Settle().IgnoreError();  // After a failure the blocks stay here, and the next hand-over tries again.
}

bool GpuLoans::settled() const {
  const MutexLock lock(mutex_);
  return returned_.empty();
}

absl::StatusOr<Event> GpuLoans::Settle() {
  if (settled()) return Event();
  const int64_t count = Count();  // The event may miss the last use of a block that comes back after this line.
  RR_ASSIGN_OR_RETURN(Event done, gpu_.RecordAllStreams());
  Release(count, done);
  return done;
}

int64_t GpuLoans::Count() {
  const MutexLock lock(mutex_);
  uncounted_blocks_ = 0;
  uncounted_bytes_ = 0;
  return released_ + std::ssize(returned_);
}

void GpuLoans::Release(int64_t count, const Event& busy_until) {
  std::vector<Returned> due;  // Released without the mutex, because a full pool waits for the GPU.
  {
    const MutexLock lock(mutex_);
    for (; released_ < count && !returned_.empty(); ++released_) {
      due.push_back(std::move(returned_.front()));
      returned_.pop_front();
    }
  }
  for (Returned& block : due) {
    if (busy_until != nullptr) block.memory.KeepUntil(busy_until);
    if (block.release) block.release(std::move(block.memory));
  }
}

}  // namespace replayring
