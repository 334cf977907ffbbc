#pragma once

#include <unistd.h>

#include <cstdint>

#include "core/base/status.h"

namespace replayring {

// SplitMix64, a counter-based generator: its numbers depend on (seed, stream) alone, on every platform.
class Random {
 public:
  explicit Random(uint64_t seed, uint64_t stream = 0) : counter_(Mix(Mix(seed + kIncrement) + stream)) {}

  uint64_t Next() { return Mix(counter_ += kIncrement); }

  // Exactly uniform on [0, bound), by Lemire's multiply-and-reject.
  uint64_t Below(uint64_t bound) {
    for (;;) {
      const __uint128_t product = static_cast<__uint128_t>(Next()) * bound;
      const auto low = static_cast<uint64_t>(product);
      if (low >= bound || low >= -bound % bound) return static_cast<uint64_t>(product >> 64);
    }
  }

  // Uniform on [0, 1).
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

 private:
  static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

  static uint64_t Mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t counter_;
};

// An unpredictable number other than zero, to name a server run, a writer or a request.
inline uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) RR_CHECK(getentropy(&id, sizeof(id)) == 0);
  return id;
}

}  // namespace replayring
