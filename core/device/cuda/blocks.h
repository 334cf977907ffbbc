// Memory that streams use. It is reused or freed only when they are done with it, which is later than the host is.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/memory/buffer_pool.h"
#include "core/os/fork.h"
#include "replayring/array.h"

namespace replayring {

class Gpu;
class GpuLoans;

// A point in a stream's work.
class GpuEvent {
 public:
  virtual ~GpuEvent() = default;
  // Also true if the GPU has failed.
  virtual bool Done() const = 0;
  virtual absl::Status Await() const = 0;
};
using Event = std::shared_ptr<const GpuEvent>;

// Memory that the host has let go of. Destroying it waits for the streams.
class Retired {
 public:
  Retired(Buffer memory, std::vector<Event> busy_until) : memory_(std::move(memory)), busy_(std::move(busy_until)) {}
  Retired(Retired&&) = default;
  ~Retired();

  void KeepUntil(Event event) { busy_.push_back(std::move(event)); }
  bool Idle();
  // Once it is idle.
  Buffer Take() { return std::move(memory_); }

 private:
  Buffer memory_;
  std::vector<Event> busy_;
};

// One allocation in use, and the events that its users' streams will reach. It never keeps a stream, which its owner
// may destroy at any time. Thread-safe.
class GpuBlock : public std::enable_shared_from_this<GpuBlock> {
 public:
  static constexpr int64_t kAlignment = 256;  // Of each array in it, as if each had been allocated by CUDA.

  using Release = std::function<void(Retired)>;

  // `release` gets the memory after the last owner has died, on any thread. `bytes` is how much of replayring's own
  // memory the block keeps from other uses while it is lent.
  GpuBlock(Gpu& gpu, Buffer memory, Release release = {}, int64_t bytes = 0)
      : gpu_(gpu), memory_(std::move(memory)), release_(std::move(release)), bytes_(bytes) {}
  GpuBlock(const GpuBlock&) = delete;
  GpuBlock& operator=(const GpuBlock&) = delete;
  ~GpuBlock();

  Gpu& gpu() const { return gpu_; }
  std::byte* data() const { return memory_.get(); }

  // Its contents are complete at `event`, and are not reused before.
  void set_ready(Event event);
  absl::Status AwaitReady() const;
  // Makes `stream` wait for the contents.
  absl::Status Follow(GpuStream stream) const;
  // The block is not reused before `event`.
  void KeepUntil(Event event);
  // Says that streams which we cannot see use the block. When it dies, its memory goes to `loans` first.
  void LendThrough(GpuLoans& loans);

  // `array`, whose memory lies in this block, as an array on the GPU that keeps the block alive.
  Array Adopt(const Array& array);
  // The block of an array, or null if its memory is the caller's.
  static GpuBlock* Of(const Array& array) { return array.block_; }

 private:
  Event ready() const;

  Gpu& gpu_;
  Buffer memory_;
  Release release_;
  const int64_t bytes_;
  const ForkGuard guard_;

  mutable Mutex mutex_;
  Event ready_ ABSL_GUARDED_BY(mutex_);
  std::vector<Event> reads_ ABSL_GUARDED_BY(mutex_);
  GpuLoans* loans_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

// Allocating and freeing can make a whole GPU wait, so blocks are kept. Thread-safe.
//
// When it holds too much, releasing a block waits for the oldest one. That bounds how far the host runs ahead.
class BlockPool {
 public:
  using Source = absl::StatusOr<Buffer> (Gpu::*)(int64_t bytes);
  static constexpr size_t kMostBlocks = 256;

  BlockPool(Gpu& gpu, Source source, int64_t most_idle_bytes) : gpu_(gpu), source_(source), most_(most_idle_bytes) {}

  // Uninitialized memory that no stream is using.
  absl::StatusOr<std::shared_ptr<GpuBlock>> Acquire(int64_t bytes);
  // Frees what is kept, as far as no stream is using it.
  void Trim();

 private:
  struct Kept {
    int64_t bytes;
    Retired memory;
  };

  Buffer TakeIdle(int64_t bytes);
  void Keep(Kept block);

  Gpu& gpu_;
  const Source source_;
  const int64_t most_;
  const ForkGuard guard_;

  Mutex mutex_;
  std::list<Kept> kept_ ABSL_GUARDED_BY(mutex_);  // The oldest, and so the likeliest to be idle, is first.
  int64_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Where a transport wants the fields of a GPU table's batch to be put. Older Abseils cannot pass a plain reference to
// a type that is incomplete.
using GpuAllocator =
    absl::FunctionRef<absl::StatusOr<std::shared_ptr<GpuBlock>>(std::reference_wrapper<Gpu> gpu, int64_t bytes)>;

// The usual GpuAllocator.
absl::StatusOr<std::shared_ptr<GpuBlock>> AllocateBatchOn(Gpu& gpu, int64_t bytes);

// Uninitialized contiguous arrays that share one block.
absl::StatusOr<std::vector<Array>> AllocateGpuArrays(std::span<const ArrayType> types, Gpu& gpu, GpuAllocator allocate);

}  // namespace replayring
