// Reused memory for batches and for steps in transit. A fresh page costs more than the copy that fills it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/base/sizes.h"
#include "core/os/fork.h"
#include "core/os/pages.h"
#include "replayring/array.h"

namespace replayring {

// Thread-safe. Buffers may outlive the pool.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // This is enough for a stream of large image batches, and is small beside a table that would produce them.
  static constexpr int64_t kMostIdleBytes = int64_t{256} << 20;
  static constexpr size_t kMostIdleBlocks = 64;

  static std::shared_ptr<BufferPool> Create(int64_t most_idle_bytes = kMostIdleBytes) {
    return MakeSharedUnlessForked<BufferPool>(most_idle_bytes);
  }
  explicit BufferPool(int64_t most_idle_bytes);

  // Returns how much Acquire() takes for `bytes`. There are eight sizes to each doubling, so that requests of nearly
  // one size share blocks, and large blocks are whole huge pages.
  static int64_t BlockSize(int64_t bytes);
  // Returns how much AcquireExact() takes, which is less than a page more than `bytes`.
  static int64_t ExactSize(int64_t bytes);

  // Returns uninitialized memory, which goes back to the pool when its last owner lets go.
  absl::StatusOr<Buffer> Acquire(int64_t bytes) { return AcquireBlock(BlockSize(bytes)); }
  // Does the same without rounding up, for memory that is kept for long, such as published weights.
  absl::StatusOr<Buffer> AcquireExact(int64_t bytes) { return AcquireBlock(ExactSize(bytes)); }
  // Returns Acquire() in the form of an Allocator.
  auto allocator() {
    return [this](int64_t bytes) { return Acquire(bytes); };
  }

  // Frees the blocks that have been idle ever since the last call, until no more than `kept_bytes` are idle.
  void ReleaseUnused(int64_t kept_bytes);
  // Frees all idle blocks.
  void ReleaseAll();

 private:
  struct Block {
    Buffer memory;
    int64_t bytes = 0;
    bool unused = false;  // Whether it has been idle since the last ReleaseUnused().
  };

  absl::StatusOr<Buffer> AcquireBlock(int64_t bytes);
  Block TakeIdle(int64_t bytes);
  // A buffer's deleter calls this, so it allocates nothing.
  void Recycle(Block block);
  void ReleaseOldest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t most_idle_bytes_;
  Mutex mutex_;
  std::vector<Block> idle_ ABSL_GUARDED_BY(mutex_);  // The most recently used, and so the warmest, is last.
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Returns the pool for memory that belongs to no server or client. A forked child gets a new one each time.
std::shared_ptr<BufferPool> ProcessPool();

// Gives memory for a batch, in the place where a transport wants it.
using Allocator = absl::FunctionRef<absl::StatusOr<Buffer>(int64_t bytes)>;

struct ArrayType {
  DType dtype;
  Shape shape;
};

// Returns uninitialized contiguous arrays that share one allocation, each aligned to `alignment` within it.
absl::StatusOr<std::vector<Array>> AllocateArrays(std::span<const ArrayType> types, Allocator allocate,
                                                  int64_t alignment = kCacheLine);

}  // namespace replayring
