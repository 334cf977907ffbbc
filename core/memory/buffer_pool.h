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
  // Room for a stream of large image batches, and little beside a table that would produce them.
  static constexpr int64_t kMostIdleBytes = int64_t{256} << 20;
  static constexpr size_t kMostIdleBlocks = 64;

  static std::shared_ptr<BufferPool> Create(int64_t most_idle_bytes = kMostIdleBytes) {
    return MakeSharedUnlessForked<BufferPool>(most_idle_bytes);
  }
  explicit BufferPool(int64_t most_idle_bytes) : most_idle_bytes_(most_idle_bytes) {}

  // What is set aside for `bytes`: eight sizes to each doubling, so that requests of nearly one size share blocks.
  static int64_t BlockSize(int64_t bytes);

  // Uninitialized memory, which returns to the pool when its last owner lets go.
  absl::StatusOr<Buffer> Acquire(int64_t bytes);
  // Acquire, to pass as an Allocator.
  auto allocator() {
    return [this](int64_t bytes) { return Acquire(bytes); };
  }

 private:
  struct Block {
    Buffer memory;
    int64_t bytes = 0;
  };

  Block TakeIdle(int64_t bytes);
  void Recycle(Block block);

  const int64_t most_idle_bytes_;
  Mutex mutex_;
  std::vector<Block> idle_ ABSL_GUARDED_BY(mutex_);  // The most recently used, and so the warmest, is last.
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// For memory that belongs to no server or client. A forked child gets a new one each time.
std::shared_ptr<BufferPool> ProcessPool();

// Where a transport wants a batch to be put.
using Allocator = absl::FunctionRef<absl::StatusOr<Buffer>(int64_t bytes)>;

struct ArrayType {
  DType dtype;
  Shape shape;
};

// Uninitialized contiguous arrays that share one allocation, each aligned to `alignment` within it.
absl::StatusOr<std::vector<Array>> AllocateArrays(std::span<const ArrayType> types, Allocator allocate,
                                                  int64_t alignment = kCacheLine);

}  // namespace replayring
