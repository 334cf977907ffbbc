#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include "core/base/divider.h"
#include "core/memory/arena.h"

namespace replayring {

// One bit for each step that a table's rings can hold. A bit is used again when its ring has come round, so the owner
// clears it before its step is overwritten. Not thread-safe.
class RingBits {
 public:
  static constexpr int64_t kWordBits = 64;

  RingBits(int64_t num_envs, int64_t capacity, Arena& arena, Arena::Region region)
      : words_per_ring_(DivideUp(capacity, kWordBits)) {
    arena.Reserve(words_, num_envs * words_per_ring_.divisor(), region);
  }

  std::span<uint64_t> words() const { return words_; }
  const Divider& words_per_ring() const { return words_per_ring_; }
  uint64_t& WordOf(int64_t env, int64_t step) const {
    return words_[env * words_per_ring_.divisor() + words_per_ring_.Divide(step >> 6).remainder];
  }

  bool Test(int64_t env, int64_t step) const { return (WordOf(env, step) >> (step & 63) & 1) != 0; }
  void Flip(int64_t env, int64_t step) { WordOf(env, step) ^= uint64_t{1} << (step & 63); }

  // The first step in [begin, end) whose bit is set, or `end`.
  int64_t FindSet(int64_t env, int64_t begin, int64_t end) const {
    for (int64_t step = begin; step < end; step = (step | 63) + 1) {
      if (const uint64_t bits = WordOf(env, step) >> (step & 63); bits != 0) {
        return std::min(end, step + std::countr_zero(bits));
      }
    }
    return end;
  }

  // The same as FindSet(env, begin, begin + count) < begin + count, but its branches depend only on `count`, except
  // near the end of the ring.
  bool AnySet(int64_t env, int64_t begin, int64_t count) const {
    constexpr int64_t kBitsPerLoad = 56;  // That many lie in any eight bytes, wherever they begin in the first.
    const int64_t word = words_per_ring_.Divide(begin >> 6).remainder;
    const int64_t bit = word * kWordBits + (begin & 63);
    if (bit + count + kWordBits > words_per_ring_.divisor() * kWordBits) [[unlikely]] {
      return FindSet(env, begin, begin + count) < begin + count;
    }
    const std::byte* next = reinterpret_cast<const std::byte*>(&words_[env * words_per_ring_.divisor()]) + (bit >> 3);
    const auto load = [&](int64_t bits) {
      uint64_t loaded = 0;
      std::memcpy(&loaded, std::exchange(next, next + kBitsPerLoad / 8), sizeof(loaded));
      return loaded >> (bit & 7) & ((uint64_t{1} << bits) - 1);
    };
    uint64_t found = 0;
    for (; count > kBitsPerLoad; count -= kBitsPerLoad) found |= load(kBitsPerLoad);
    return (found | load(count)) != 0;
  }

  // Calls visit(word, mask) for the words that have the bits of the steps [begin, end).
  template <typename Visit>
  void ForEachWord(int64_t env, int64_t begin, int64_t end, Visit visit) const {
    for (int64_t step = begin; step < end; step = (step | 63) + 1) {
      const int64_t count = std::min(end, (step | 63) + 1) - step;
      visit(WordOf(env, step), ~uint64_t{0} >> (kWordBits - count) << (step & 63));
    }
  }

 private:
  const Divider words_per_ring_;
  std::span<uint64_t> words_;
};

}  // namespace replayring
