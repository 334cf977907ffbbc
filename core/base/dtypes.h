// Facts about dtypes, for the host and for the GPU.
#pragma once

#include "replayring/dtype.h"

namespace replayring {

constexpr bool IsSigned(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kInt64; }
constexpr bool IsInteger(DType dtype) { return dtype >= DType::kInt8 && dtype <= DType::kUInt64; }
constexpr bool IsFloat(DType dtype) { return dtype >= DType::kFloat16; }

constexpr int ElementBytes(DType dtype) {
  using enum DType;
  if (dtype == kInt64 || dtype == kUInt64 || dtype == kFloat64) return 8;
  if (dtype == kInt32 || dtype == kUInt32 || dtype == kFloat32) return 4;
  return dtype == kBool || dtype == kInt8 || dtype == kUInt8 ? 1 : 2;
}

// True within a kind (floats, integers), and from bools and integers to floats.
constexpr bool CanConvert(DType from, DType to) {
  return from == to || IsFloat(to) || (IsInteger(from) && IsInteger(to));
}

// For dtypes that can be converted: whether no value could be refused. A float may be rounded, but not to infinity.
constexpr bool AlwaysFits(DType from, DType to) {
  using enum DType;
  if (from == to) return true;
  if (to == kFloat16) return ElementBytes(from) == 1 || from == kInt16;
  if (IsFloat(to)) return !IsFloat(from) || from == kFloat16 || ElementBytes(to) > ElementBytes(from);
  return ElementBytes(to) > ElementBytes(from) && (IsSigned(to) || !IsSigned(from));
}

}  // namespace replayring
