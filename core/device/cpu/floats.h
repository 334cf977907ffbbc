// The 16-bit floats, one value at a time.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace replayring {

using Float16 = _Float16;

// The upper half of a float32.
class BFloat16 {
 public:
  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    // Rounding could carry a NaN's payload into its exponent, so a NaN is cut and kept quiet instead.
    bits_ = std::isnan(value) ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  }

  // Rounding twice to nearest could go wrong on a tie, so the step to float32 rounds to odd.
  explicit BFloat16(double value) {
    const auto nearest = static_cast<float>(value);
    auto bits = std::bit_cast<uint32_t>(nearest);
    if (!std::isnan(value) && nearest != value) bits = (std::abs(nearest) > std::abs(value) ? bits - 1 : bits) | 1;
    *this = BFloat16(std::bit_cast<float>(bits));
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_;
};

}  // namespace replayring
