// What the kernels' bodies share. They use no shared memory and no barrier, so the tests can run them on the host, a
// thread at a time and in any order.
#pragma once

#include <array>
#include <cstdint>

#include "core/device/cuda/kernels/arguments.h"

#ifdef __CUDACC__
#define RR_DEVICE __device__ __forceinline__
#define RR_UNROLL _Pragma("unroll")
#else
#define RR_DEVICE inline
#define RR_UNROLL
#endif

namespace replayring::cuda {

// Every access to device memory goes through this. Whoever runs the bodies defines it.
template <typename T>
RR_DEVICE T& At(Address address);

template <typename T>
RR_DEVICE T Element(Address array, int64_t index) {
  return At<const T>(array + index * sizeof(T));
}

struct Thread {
  int64_t block;
  int index;

  // Counted from the block that its work begins with.
  RR_DEVICE int64_t FirstUnit(int64_t first_block) const { return (block - first_block) * kUnitsPerBlock + index; }
};

struct alignas(kWidestUnit) WidestUnit {
  uint64_t low;
  uint64_t high;
};

// Calls visit(a zero of the type that has `width` bytes).
template <typename Visit>
RR_DEVICE void WithUnit(int width, Visit visit) {
  if (width == kWidestUnit) return visit(WidestUnit{});
  if (width == 8) return visit(uint64_t{});
  if (width == 4) return visit(uint32_t{});
  if (width == 2) return visit(uint16_t{});
  return visit(uint8_t{});
}

// The last of `count` items for which starts_by(its index) holds, or else the first.
template <typename Test>
RR_DEVICE int64_t FindLast(int64_t count, Test starts_by) {
  int64_t low = 0;
  for (int64_t high = count; high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    if (starts_by(middle)) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

RR_DEVICE Job FindJob(const Jobs& jobs, int64_t block) {
  return Element<Job>(jobs.address, FindLast(jobs.count, [&](int64_t i) {
                        return At<const Job>(jobs.address + i * sizeof(Job)).first_block <= block;
                      }));
}

RR_DEVICE Address RowAt(const Job& job, int64_t env, int64_t position) {
  return job.ring + env * job.env_stride + position * job.row_bytes;
}

// For a position less than one lap outside the ring.
RR_DEVICE int64_t Wrap(int64_t position, int64_t capacity) {
  return position < 0 ? position + capacity : position >= capacity ? position - capacity : position;
}

// Without `from` it writes zeros, and without `to` nothing.
struct Move {
  Address from;
  Address to;
};

// Makes the moves that locate(unit) gives for one thread's units, with all loads before the first store.
template <typename Locate>
RR_DEVICE void MoveUnits(int64_t first, int64_t units, int width, Locate locate) {
  std::array<Move, kUnitsPerThread> moves;
  RR_UNROLL
  for (int i = 0; i < kUnitsPerThread; ++i) {
    const int64_t unit = first + i * kBlockThreads;
    moves[i] = unit < units ? locate(unit) : Move{};
  }
  WithUnit(width, [&](auto zero) {
    using Unit = decltype(zero);
    std::array<Unit, kUnitsPerThread> values;
    RR_UNROLL
    for (int i = 0; i < kUnitsPerThread; ++i) {
      values[i] = zero;
      if (moves[i].from != 0) values[i] = At<const Unit>(moves[i].from);
    }
    RR_UNROLL
    for (int i = 0; i < kUnitsPerThread; ++i) {
      if (moves[i].to != 0) At<Unit>(moves[i].to) = values[i];
    }
  });
}

template <typename Visit>
RR_DEVICE void VisitUnits(int64_t first, int64_t units, Visit visit) {
  const int64_t end = first + kUnitsPerBlock;
  for (int64_t unit = first; unit < end && unit < units; unit += kBlockThreads) visit(unit);
}

}  // namespace replayring::cuda
