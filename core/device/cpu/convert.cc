#include "core/device/cpu/convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <tuple>
#include <utility>

#include "core/base/dtypes.h"
#include "core/base/status.h"
#include "core/device/axes.h"
#include "core/device/cpu/floats.h"
#include "core/device/cpu/vector_ops.h"

namespace replayring {
namespace {

// In the order of DType.
using ElementTypes = std::tuple<bool, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, Float16,
                                BFloat16, float, double>;

template <typename T>
T Load(const std::byte* at) {
  if constexpr (std::is_same_v<T, bool>) {
    return *at != std::byte{0};
  } else {
    T value;
    std::memcpy(&value, at, sizeof(T));
    return value;
  }
}

template <typename To, typename From>
To Cast(From value) {
  if constexpr (std::is_same_v<From, BFloat16>) {
    return static_cast<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16> && !std::is_same_v<From, float>) {
    return BFloat16(static_cast<double>(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 holds numbers here.
  }
}

// Works on the bits, so that the compiler can vectorize it for the 16-bit floats too.
template <typename Float>
bool IsInfinite(const std::byte* at) {
  if constexpr (std::is_same_v<Float, float>) {
    return (Load<uint32_t>(at) & 0x7fffffff) == 0x7f800000;
  } else {
    return (Load<uint16_t>(at) & 0x7fff) == (std::is_same_v<Float, Float16> ? 0x7c00 : 0x7f80);
  }
}

// The two loops below are inlined twice, so that the compiler can vectorize the contiguous case.
template <typename From, typename To>
[[gnu::always_inline]] inline void CastAll(const std::byte* from, std::byte* to, const Axis axis) {
  for (int64_t i = 0; i < axis.size; ++i) {
    const To converted = Cast<To>(Load<From>(from + i * axis.from_stride));
    std::memcpy(to + i * axis.to_stride, &converted, sizeof(To));
  }
}

// Whether an element that has been converted may have lost its value. An infinity may also have been one before.
template <typename From, typename To>
[[gnu::always_inline]] inline bool AnyMayMisfit(const std::byte* from, const std::byte* to, const Axis axis) {
  uint8_t found = 0;
  for (int64_t i = 0; i < axis.size; ++i) {
    if constexpr (std::is_integral_v<To>) {
      found |= !std::in_range<To>(Load<From>(from + i * axis.from_stride));
    } else {
      found |= IsInfinite<To>(to + i * axis.to_stride);
    }
  }
  return found != 0;
}

// Names the first element that has lost its value, if any has.
template <typename From, typename To>
[[gnu::cold]] absl::Status FindMisfit(const std::byte* from, const std::byte* to, const Axis axis, DType dtype) {
  for (int64_t i = 0; i < axis.size; ++i, from += axis.from_stride, to += axis.to_stride) {
    if (!AnyMayMisfit<From, To>(from, to, {1, 0, 0})) continue;
    const auto value = Cast<std::conditional_t<std::is_arithmetic_v<From>, From, float>>(Load<From>(from));
    if (!std::isinf(value)) return InvalidArgument("{} does not fit {}", +value, DTypeName(dtype));
  }
  return absl::OkStatus();
}

// Returns false if there is no vector kernel for this pair of types.
bool ConvertWithVectors(DType from_dtype, DType to_dtype, const std::byte* from, int64_t count, std::byte* to) {
  const auto attempt = [&](DType in, DType out, void (*kernel)(const std::byte*, int64_t, std::byte*)) {
    if (in != from_dtype || out != to_dtype) return false;
    kernel(from, count, to);
    return true;
  };
  return attempt(DType::kFloat32, DType::kFloat16, Float32ToFloat16) ||
         attempt(DType::kFloat32, DType::kBFloat16, Float32ToBFloat16) ||
         attempt(DType::kFloat16, DType::kFloat32, Float16ToFloat32) ||
         attempt(DType::kUInt8, DType::kFloat32, UInt8ToFloat32);
}

template <size_t kFrom, size_t kTo>
absl::Status ConvertLine(const std::byte* from, std::byte* to, const Axis axis) {
  using From = std::tuple_element_t<kFrom, ElementTypes>;
  using To = std::tuple_element_t<kTo, ElementTypes>;
  const bool dense = axis.from_stride == sizeof(From) && axis.to_stride == sizeof(To);
  if constexpr (kFrom == kTo) {
    if (dense) {
      std::memcpy(to, from, axis.size * sizeof(To));
    } else {
      for (int64_t i = 0; i < axis.size; ++i) {
        std::memcpy(to + i * axis.to_stride, from + i * axis.from_stride, sizeof(To));
      }
    }
  } else if constexpr (CanConvert(static_cast<DType>(kFrom), static_cast<DType>(kTo))) {
    constexpr auto kFromDType = static_cast<DType>(kFrom);
    constexpr auto kToDType = static_cast<DType>(kTo);
    const Axis contiguous{axis.size, sizeof(From), sizeof(To)};
    if (!dense) {
      CastAll<From, To>(from, to, axis);
    } else if (!ConvertWithVectors(kFromDType, kToDType, from, axis.size, to)) {
      CastAll<From, To>(from, to, contiguous);
    }
    if constexpr (!AlwaysFits(kFromDType, kToDType)) {
      if (dense ? AnyMayMisfit<From, To>(from, to, contiguous) : AnyMayMisfit<From, To>(from, to, axis)) {
        return FindMisfit<From, To>(from, to, axis, kToDType);
      }
    }
  }
  return absl::OkStatus();
}

using LineConverter = absl::Status (*)(const std::byte*, std::byte*, Axis);

template <size_t... kPairs>
constexpr auto MakeConverters(std::index_sequence<kPairs...> /*pairs*/) {
  return std::array<LineConverter, sizeof...(kPairs)>{ConvertLine<kPairs / kNumDTypes, kPairs % kNumDTypes>...};
}

constexpr auto kConverters = MakeConverters(std::make_index_sequence<size_t{kNumDTypes} * kNumDTypes>());

template <size_t... kDTypes>
constexpr auto MakeLoaders(std::index_sequence<kDTypes...> /*dtypes*/) {
  return std::array<DoubleLoader, sizeof...(kDTypes)>{
      [](const std::byte* at) { return Cast<double>(Load<std::tuple_element_t<kDTypes, ElementTypes>>(at)); }...};
}

// With the one to loop over innermost last.
Axes LoopAxes(const Array& from, const Array& to) {
  Axes axes = MergeAxes(from, to);
  // A short last axis, such as the colours of a channels-first image seen as channels-last, would spend its time
  // on the loops around it.
  constexpr int64_t kShort = 4;
  if (const size_t last = axes.size() - 1; last > 0 && axes[last].size <= kShort && axes[last - 1].size > kShort) {
    std::swap(axes[last], axes[last - 1]);
  }
  return axes;
}

absl::Status CopyAxes(LineConverter convert, const std::byte* from, std::byte* to, const Axis* axes, size_t rank) {
  if (rank == 1) return convert(from, to, axes[0]);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    RR_RETURN_IF_ERROR(
        CopyAxes(convert, from + i * axes[0].from_stride, to + i * axes[0].to_stride, axes + 1, rank - 1));
  }
  return absl::OkStatus();
}

}  // namespace

DoubleLoader LoaderOf(DType dtype) {
  static constexpr auto kLoaders = MakeLoaders(std::make_index_sequence<kNumDTypes>());
  return kLoaders[static_cast<size_t>(dtype)];
}

absl::Status ConvertOnCpu(const Array& from, const Array& to) {
  RR_CHECK(from.shape() == to.shape() && CanConvert(from.dtype(), to.dtype()));
  if (from.size() == 0) return absl::OkStatus();
  const Axes axes = LoopAxes(from, to);
  const size_t pair = static_cast<size_t>(from.dtype()) * kNumDTypes + static_cast<size_t>(to.dtype());
  return CopyAxes(kConverters[pair], from.bytes(), to.bytes(), axes.data(), axes.size());
}

}  // namespace replayring
