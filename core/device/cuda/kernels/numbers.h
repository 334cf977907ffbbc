// Elements of any dtype, as the low bits of a word. Each result has the bits that the CPU kernels give, NaNs aside.
#pragma once

#include <bit>
#include <cstdint>

#include "core/base/dtypes.h"
#include "core/device/cuda/kernels/units.h"

namespace replayring::cuda {

RR_DEVICE uint64_t LoadBits(Address address, int bytes) {
  if (bytes == 8) return At<const uint64_t>(address);
  if (bytes == 4) return At<const uint32_t>(address);
  return bytes == 2 ? At<const uint16_t>(address) : At<const uint8_t>(address);
}

RR_DEVICE void StoreBits(Address address, int bytes, uint64_t bits) {
  if (bytes == 8) At<uint64_t>(address) = bits;
  if (bytes == 4) At<uint32_t>(address) = static_cast<uint32_t>(bits);
  if (bytes == 2) At<uint16_t>(address) = static_cast<uint16_t>(bits);
  if (bytes == 1) At<uint8_t>(address) = static_cast<uint8_t>(bits);
}

RR_DEVICE int64_t ToInteger(uint64_t bits, DType dtype) {
  if (dtype == DType::kBool) return bits != 0 ? 1 : 0;
  const int unused = IsSigned(dtype) ? 64 - 8 * ElementBytes(dtype) : 0;
  return static_cast<int64_t>(bits << unused) >> unused;
}

RR_DEVICE float FloatOf(uint64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

RR_DEVICE float Float16ToFloat(uint64_t bits) {
  const uint64_t exponent = bits >> 10 & 0x1f;
  const uint64_t fraction = bits & 0x3ff;
  const float size = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                   : FloatOf((exponent == 0x1f ? 0xff : exponent + 127 - 15) << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -size : size;
}

RR_DEVICE double ToDouble(uint64_t bits, DType dtype) {
  if (dtype == DType::kFloat32) return FloatOf(bits);
  if (dtype == DType::kFloat64) return std::bit_cast<double>(bits);
  if (dtype == DType::kFloat16) return Float16ToFloat(bits);
  if (dtype == DType::kBFloat16) return FloatOf(bits << 16);
  return dtype == DType::kUInt64 ? static_cast<double>(bits) : static_cast<double>(ToInteger(bits, dtype));
}

// To a 16-bit float with this many bits of fraction, rounded once: to nearest, ties to even.
template <int kFraction>
RR_DEVICE uint64_t RoundTo16Bits(double value) {
  constexpr int64_t kTopExponent = (1 << (15 - kFraction)) - 1;
  constexpr uint64_t kInfinity = kTopExponent << kFraction;
  constexpr uint64_t kOne = uint64_t{1} << 52;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = bits >> 63 << 15;
  if (bits << 1 > uint64_t{0x7ff} << 53) return sign | kInfinity | 1 << (kFraction - 1);
  const int64_t exponent = static_cast<int64_t>(bits >> 52 & 0x7ff) - 1023 + kTopExponent / 2;
  if (exponent >= kTopExponent) return sign | kInfinity;
  const int64_t dropped = 52 - kFraction + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 53) return sign;
  const uint64_t digits = (bits & (kOne - 1)) | kOne;
  const uint64_t rounded = (digits + (uint64_t{1} << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
  return sign | ((exponent < 1 ? 0 : (exponent - 1) << kFraction) + rounded);  // The leading one carries over.
}

RR_DEVICE uint64_t FromDouble(double value, DType dtype) {
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(value);
  return dtype == DType::kFloat16 ? RoundTo16Bits<10>(value) : RoundTo16Bits<7>(value);
}

// An integer must fit.
RR_DEVICE uint64_t ConvertBits(uint64_t bits, DType from, DType to) {
  if (!IsFloat(to)) return ToInteger(bits, from);
  if (to == DType::kFloat32 && !IsFloat(from)) {  // By way of a double, a long integer would be rounded twice.
    return std::bit_cast<uint32_t>(from == DType::kUInt64 ? static_cast<float>(bits)
                                                          : static_cast<float>(ToInteger(bits, from)));
  }
  return FromDouble(ToDouble(bits, from), to);
}

// Adds the elements that two words hold, each to its like. Integers wrap around.
RR_DEVICE uint64_t AddPacked(uint64_t a, uint64_t b, DType dtype) {
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(std::bit_cast<double>(a) + std::bit_cast<double>(b));
  const int size = 8 * ElementBytes(dtype);
  const uint64_t mask = ~uint64_t{0} >> (64 - size);
  uint64_t sums = 0;
  for (int shift = 0; shift < 64; shift += size) {
    const uint64_t x = a >> shift & mask;
    const uint64_t y = b >> shift & mask;
    uint64_t sum = x + y;
    if (dtype == DType::kFloat32) sum = std::bit_cast<uint32_t>(FloatOf(x) + FloatOf(y));
    if (dtype == DType::kFloat16) sum = RoundTo16Bits<10>(Float16ToFloat(x) + Float16ToFloat(y));
    if (dtype == DType::kBFloat16) sum = RoundTo16Bits<7>(FloatOf(x << 16) + FloatOf(y << 16));
    sums |= (sum & mask) << shift;
  }
  return sums;
}

}  // namespace replayring::cuda
