#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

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

  // Some steps of one ring whose bits lie side by side. Testing those takes no branch that depends on the data.
  class Window {
   public:
    Window() = default;
    Window(const void* bits, int64_t bit) : bytes_(static_cast<const uint8_t*>(bits)), bit_(bit) {}

    bool valid() const { return bytes_ != nullptr; }
    void Prefetch(int64_t offset) const { __builtin_prefetch(bytes_ + ((bit_ + offset) >> 3)); }
    bool Test(int64_t offset) const { return Load(offset, 1) != 0; }

    // Whether any of the first `count` bits is set.
    bool AnySet(int64_t count) const {
      constexpr int64_t kBitsPerLoad = 56;  // That many lie in any eight bytes, wherever they begin in the first.
      uint64_t found = 0;
      int64_t offset = 0;
      for (; count - offset > kBitsPerLoad; offset += kBitsPerLoad) found |= Load(offset, kBitsPerLoad);
      return (found | Load(offset, count - offset)) != 0;
    }

   private:
    uint64_t Load(int64_t offset, int64_t count) const {
      uint64_t bits = 0;
      std::memcpy(&bits, bytes_ + ((bit_ + offset) >> 3), sizeof(bits));
      return bits >> ((bit_ + offset) & 7) & ((uint64_t{1} << count) - 1);
    }

    const uint8_t* bytes_;
    int64_t bit_;
  };

  // A window at `step`, for the offsets from -1 to `count`. It is not valid if those come near the ring's seam.
  Window WindowAt(int64_t env, int64_t step, int64_t count) const {
    const int64_t bit = words_per_ring_.Divide(step >> 6).remainder * kWordBits + (step & 63);
    if (bit == 0 || bit + count + kWordBits > words_per_ring_.divisor() * kWordBits) return {nullptr, 0};
    return {&words_[env * words_per_ring_.divisor()], bit};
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
