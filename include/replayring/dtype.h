// Element types.
#pragma once

#include <cstdint>

namespace replayring {

enum class DType : uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};
inline constexpr int kNumDTypes = static_cast<int>(DType::kFloat64) + 1;

}  // namespace replayring
