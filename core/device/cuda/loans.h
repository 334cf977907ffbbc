// Memory that was lent to a framework, whose streams we cannot see.
#pragma once

#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "core/device/cuda/blocks.h"

namespace replayring {

// Keeps the blocks that their borrower has dropped, until someone knows that the GPU has stopped reading them.
// Thread-safe.
//
// The stream that took a block doesn't tell. JAX names one stream to DLPack and computes on another, a torch tensor
// may move to a second stream, and CuPy may have destroyed its stream. So Settle() uses an event that covers all
// streams. CUDA spoils any graph that is being captured when such an event is recorded, and a block may die on any
// thread at any time. That is why blocks wait here for the next hand-over, when their borrower is not capturing.
class GpuLoans {
 public:
  explicit GpuLoans(Gpu& gpu) : gpu_(gpu) {}

  // Takes the memory of a block that has died. `release` gets it later.
  void Return(Retired memory, int64_t bytes, GpuBlock::Release release);

  // Releases every block that has come back, to be reused after all that the process has queued on the GPU by now.
  // Returns that point, or null if there was no block.
  absl::StatusOr<Event> Settle();
  // Whether there is nothing to release.
  bool settled() const;

  // A borrower that can tell when its own work is done uses these two instead. It takes the number of blocks that have
  // ever come back, waits for the work that it has queued so far, and then releases that many.
  int64_t Count();
  void Release(int64_t count, const Event& busy_until = nullptr);

 private:
  struct Returned {
    Retired memory;
    GpuBlock::Release release;
  };

  Gpu& gpu_;

  mutable Mutex mutex_;
  std::deque<Returned> returned_ ABSL_GUARDED_BY(mutex_);  // The oldest is first.
  int64_t released_ ABSL_GUARDED_BY(mutex_) = 0;
  // What has come back since the last Count().
  size_t uncounted_blocks_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t uncounted_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace replayring
