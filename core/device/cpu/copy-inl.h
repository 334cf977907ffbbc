// Copies of one run of bytes, inlined into the kernels once for each instruction set.

// Highway's include guard: it lets the file in again for each target.
#if defined(REPLAYRING_COPY_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPLAYRING_COPY_INL_H_
#undef REPLAYRING_COPY_INL_H_
#else
#define REPLAYRING_COPY_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/base/sizes.h"

HWY_BEFORE_NAMESPACE();
namespace replayring::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Copies from kWidth to 2 * kWidth bytes with two moves that may overlap.
template <size_t kWidth>
HWY_INLINE void CopyEnds(std::byte* to, const std::byte* from, size_t bytes) {
  std::memcpy(to, from, kWidth);
  std::memcpy(to + bytes - kWidth, from + bytes - kWidth, kWidth);
}

HWY_INLINE void CopyLine(std::byte* to, const std::byte* from) {
  const hn::CappedTag<uint8_t, kCacheLine> tag;
  for (size_t i = 0; i < kCacheLine; i += hn::Lanes(tag)) {
    hn::StoreU(hn::LoadU(tag, reinterpret_cast<const uint8_t*>(from + i)), tag, reinterpret_cast<uint8_t*>(to + i));
  }
}

// memcpy, without the call and the choice of method that dominate it on short runs.
HWY_INLINE void CopyRun(std::byte* to, const std::byte* from, size_t bytes) {
  constexpr size_t kLibraryFrom = 2048;
  if (bytes >= kCacheLine) {
    if (bytes >= kLibraryFrom) {
      std::memcpy(to, from, bytes);
      return;
    }
    // Aligning the stores would make the loop's length vary from run to run, which costs more than it saves.
    const size_t last = bytes - kCacheLine;
    for (size_t i = 0; i < last; i += kCacheLine) CopyLine(to + i, from + i);
    CopyLine(to + last, from + last);
  } else if (bytes >= 32) {
    CopyEnds<32>(to, from, bytes);
  } else if (bytes >= 16) {
    CopyEnds<16>(to, from, bytes);
  } else if (bytes >= 8) {
    CopyEnds<8>(to, from, bytes);
  } else if (bytes >= 4) {
    CopyEnds<4>(to, from, bytes);
  } else if (bytes >= 2) {
    CopyEnds<2>(to, from, bytes);
  } else if (bytes == 1) {
    *to = *from;
  }
}

// Copies one run while it prefetches another of the same size, a line of each at a time.
HWY_INLINE void CopyAndPrefetch(std::byte* to, const std::byte* from, size_t bytes, const std::byte* later) {
  const size_t last = bytes - kCacheLine;
  for (size_t i = 0; i < last; i += kCacheLine) {
    __builtin_prefetch(later + i);
    CopyLine(to + i, from + i);
  }
  __builtin_prefetch(later + last);
  __builtin_prefetch(later + bytes - 1);
  CopyLine(to + last, from + last);
}

// Writes past the caches, so that the lines to be overwritten are never read. Follow it with hwy::FlushStream().
HWY_INLINE void StreamRun(std::byte* to, const std::byte* from, size_t bytes) {
  const hn::CappedTag<uint8_t, 64> tag;
  const size_t lead = HWY_MIN(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  const size_t end = lead + (bytes - lead) / kCacheLine * kCacheLine;
  CopyRun(to, from, lead);
  for (size_t i = lead; i < end; i += hn::Lanes(tag)) {
    hn::Stream(hn::LoadU(tag, reinterpret_cast<const uint8_t*>(from + i)), tag, reinterpret_cast<uint8_t*>(to + i));
  }
  CopyRun(to + end, from + end, bytes - end);
}

// Asks for every cache line of [address, address + bytes).
HWY_INLINE void PrefetchRun(const std::byte* address, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes - 1; offset += kCacheLine) __builtin_prefetch(address + offset);
  __builtin_prefetch(address + bytes - 1);
}

// Asks for the lines that StreamRun would not overwrite whole.
HWY_INLINE void PrefetchPartialLines(const std::byte* address, int64_t bytes) {
  for (const std::byte* edge : {address, address + bytes}) {
    if (reinterpret_cast<uintptr_t>(edge) % kCacheLine != 0) __builtin_prefetch(edge);
  }
}

// How to prefetch for runs of a given size.
struct Lookahead {
  explicit Lookahead(int64_t run_bytes)
      : bytes(HWY_MIN(run_bytes, kMostBytes)), runs(HWY_MAX(1, kLinesInFlight / (bytes / kCacheLine + 1))) {}

  static constexpr int64_t kMostBytes = 1024;    // The hardware's own prefetcher takes over within a longer run.
  static constexpr int64_t kLinesInFlight = 28;  // About what a core can have outstanding.

  int64_t bytes;  // Of each run.
  int64_t runs;   // How far ahead.
};

}  // namespace replayring::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
