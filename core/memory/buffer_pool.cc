#include "core/memory/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

// Blocks of this size or more come straight from the kernel, and go back to it when they are freed.
constexpr int64_t kMapFrom = kHugePage / 2;

absl::StatusOr<Buffer> NewBlock(int64_t bytes) {
  if (bytes >= kMapFrom) return MapPages(bytes, /*huge=*/bytes >= kHugePage);
  void* memory = std::aligned_alloc(kCacheLine, bytes);
  if (memory == nullptr) return ResourceExhausted("cannot allocate {} of memory", FormatBytes(bytes));
  return Buffer(static_cast<std::byte*>(memory), std::free);
}

int64_t PaddedBytes(const ArrayType& type, int64_t alignment) {
  return RoundUp(SizeProduct(DTypeSize(type.dtype), type.shape), alignment);
}

}  // namespace

BufferPool::BufferPool(int64_t most_idle_bytes) : most_idle_bytes_(most_idle_bytes) {
  idle_.reserve(kMostIdleBlocks + 1);
}

int64_t BufferPool::BlockSize(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return RoundUp(std::max<int64_t>(bytes, 1), std::max(step, bytes >= kMapFrom ? kHugePage : kCacheLine));
}

int64_t BufferPool::ExactSize(int64_t bytes) {
  return RoundUp(std::max<int64_t>(bytes, 1), bytes >= kMapFrom ? PageSize() : kCacheLine);
}

absl::StatusOr<Buffer> BufferPool::AcquireBlock(int64_t bytes) {
  Block block = TakeIdle(bytes);
  if (block.memory == nullptr) {
    RR_ASSIGN_OR_RETURN(block.memory, NewBlock(block.bytes));
  }
  std::byte* const start = block.memory.get();
  return Buffer(start, [pool = weak_from_this(), block = std::move(block), guard = ForkGuard()](std::byte*) mutable {
    if (guard.forked()) return;  // The pool's mutex may belong to a thread that is gone.
    if (const auto live = pool.lock()) live->Recycle(std::move(block));
  });
}

BufferPool::Block BufferPool::TakeIdle(int64_t bytes) {
  const MutexLock lock(mutex_);
  const auto found = std::find_if(idle_.rbegin(), idle_.rend(), [&](const Block& idle) { return idle.bytes == bytes; });
  if (found == idle_.rend()) return {nullptr, bytes};
  Block block = std::move(*found);
  idle_.erase(std::next(found).base());
  idle_bytes_ -= bytes;
  return block;
}

void BufferPool::Recycle(Block block) {
  if (block.bytes > most_idle_bytes_) return;
  const MutexLock lock(mutex_);
  idle_bytes_ += block.bytes;
  block.unused = false;
  idle_.push_back(std::move(block));
  while (idle_bytes_ > most_idle_bytes_ || idle_.size() > kMostIdleBlocks) ReleaseOldest();
}

void BufferPool::ReleaseUnused(int64_t kept_bytes) {
  const MutexLock lock(mutex_);
  while (idle_bytes_ > kept_bytes && idle_.front().unused) ReleaseOldest();
  for (Block& block : idle_) block.unused = true;
}

void BufferPool::ReleaseAll() {
  const MutexLock lock(mutex_);
  while (!idle_.empty()) ReleaseOldest();
}

void BufferPool::ReleaseOldest() {
  Buffer memory = std::move(idle_.front().memory);
  idle_bytes_ -= idle_.front().bytes;
  idle_.erase(idle_.begin());
  const MutexUnlock unlock(mutex_);  // Unmapping a large block takes milliseconds.
  memory.reset();
}

std::shared_ptr<BufferPool> ProcessPool() {
  static const auto* const kPool = new std::shared_ptr(BufferPool::Create());
  static const ForkGuard kGuard;
  return kGuard.forked() ? BufferPool::Create() : *kPool;
}

absl::StatusOr<std::vector<Array>> AllocateArrays(std::span<const ArrayType> types, Allocator allocate,
                                                  int64_t alignment) {
  int64_t total = 0;
  for (const ArrayType& type : types) total = SizeSum(total, PaddedBytes(type, alignment));
  RR_ASSIGN_OR_RETURN(const Buffer buffer, allocate(total));
  std::vector<Array> arrays;
  arrays.reserve(types.size());
  std::byte* next = buffer.get();
  for (const ArrayType& type : types) {
    arrays.emplace_back(next, type.dtype, type.shape, Shape{}, buffer);
    next += PaddedBytes(type, alignment);
  }
  return arrays;
}

}  // namespace replayring
