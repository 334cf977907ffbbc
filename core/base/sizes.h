// The stated limits (docs/configuration.md), and size arithmetic that cannot overflow.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

namespace replayring {

inline constexpr int64_t kMaxNameBytes = 256;
inline constexpr int64_t kMaxTables = 16384;
inline constexpr int64_t kMaxWeightSets = 65536;  // A league of past policies.
inline constexpr int64_t kMaxFields = 1024;
inline constexpr int64_t kMaxWeightArrays = 16384;  // A large transformer has a few thousand tensors.
inline constexpr int64_t kMaxRank = 8;
inline constexpr int64_t kMaxEnvs = 1 << 20;
// Indexes keep ring offsets and lengths in 32 bits.
inline constexpr int64_t kMaxRows = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kMaxBatchSize = 1 << 22;
inline constexpr int64_t kMaxSamplers = 16;
inline constexpr int64_t kMaxFrames = 1024;
inline constexpr int64_t kMaxPrefetch = 64;
inline constexpr int64_t kMaxThreads = 1024;
inline constexpr int64_t kMaxConnections = 1 << 20;
inline constexpr double kMinLeaseSeconds = 0.1;
inline constexpr double kMaxLeaseSeconds = 86400;

inline constexpr int64_t kCacheLine = 64;

// Sizes saturate here, far above any memory, so the check against the memory limit also catches an overflow. A few
// of them can still be added or rounded up.
inline constexpr int64_t kHugeSize = int64_t{1} << 60;

constexpr int64_t SizeProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > kHugeSize ? kHugeSize : product;
}

constexpr int64_t SizeSum(int64_t a, int64_t b) { return a > kHugeSize - b ? kHugeSize : a + b; }

// `unit` times the product of `dims`, none of which may be negative.
constexpr int64_t SizeProduct(int64_t unit, std::span<const int64_t> dims) {
  for (const int64_t dim : dims) unit = SizeProduct(unit, dim);
  return unit;
}

constexpr int64_t DivideUp(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t RoundUp(int64_t value, int64_t multiple) { return DivideUp(value, multiple) * multiple; }

}  // namespace replayring
