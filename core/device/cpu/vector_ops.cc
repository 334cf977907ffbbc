#include "core/device/cpu/vector_ops.h"

#include <cstring>

#include "core/device/cpu/floats.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/device/cpu/vector_ops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace replayring::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadBytes(Tag tag, const std::byte* in) {
#if HWY_TARGET == HWY_SCALAR  // Its one lane cannot be split into bytes.
  hn::TFromD<Tag> lane;
  std::memcpy(&lane, in, sizeof(lane));
  return hn::Set(tag, lane);
#else
  return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(in)));
#endif
}

template <typename Tag>
HWY_INLINE void StoreBytes(hn::Vec<Tag> vector, Tag /*tag*/, std::byte* out) {
#if HWY_TARGET == HWY_SCALAR
  const auto lane = hn::GetLane(vector);
  std::memcpy(out, &lane, sizeof(lane));
#else
  const hn::Repartition<uint8_t, Tag> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(out));
#endif
}

// Converts the elements from `done` on, which do not fill a vector.
template <typename From, typename To>
HWY_INLINE void ConvertTail(const std::byte* in, int64_t done, int64_t count, std::byte* out) {
  for (int64_t i = done; i < count; ++i) {
    From value;
    std::memcpy(&value, in + i * sizeof(From), sizeof(From));
    const auto converted = static_cast<To>(value);
    std::memcpy(out + i * sizeof(To), &converted, sizeof(To));
  }
}

// How many of `count` elements the vector loop takes.
template <typename Tag>
HWY_INLINE int64_t VectorPart(Tag tag, int64_t count) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  return count / lanes * lanes;
}

}  // namespace

void FillSteps(int64_t first, int64_t count, int64_t* out) {
  const hn::ScalableTag<int64_t> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const int64_t end = VectorPart(tag, count);
  auto steps = hn::Add(hn::Iota(tag, 0), hn::Set(tag, first));
  for (int64_t i = 0; i < end; i += lanes, steps = hn::Add(steps, hn::Set(tag, lanes))) hn::StoreU(steps, tag, out + i);
  for (int64_t i = end; i < count; ++i) out[i] = first + i;
}

void Float32ToFloat16(const std::byte* in, int64_t count, std::byte* out) {
  int64_t end = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2  // Without F16C, Highway's version is not exact for every input.
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  end = VectorPart(wide, count);
  for (int64_t i = 0; i < end; i += static_cast<int64_t>(hn::Lanes(wide))) {
    StoreBytes(hn::DemoteTo(narrow, LoadBytes(wide, in + i * 4)), narrow, out + i * 2);
  }
#endif
  ConvertTail<float, Float16>(in, end, count, out);
}

void Float16ToFloat32(const std::byte* in, int64_t count, std::byte* out) {
  int64_t end = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> narrow;
  end = VectorPart(wide, count);
  for (int64_t i = 0; i < end; i += static_cast<int64_t>(hn::Lanes(wide))) {
    StoreBytes(hn::PromoteTo(wide, LoadBytes(narrow, in + i * 2)), wide, out + i * 4);
  }
#endif
  ConvertTail<Float16, float>(in, end, count, out);
}

// The same arithmetic as BFloat16's constructor. Highway's own conversion truncates in some releases.
void Float32ToBFloat16(const std::byte* in, int64_t count, std::byte* out) {
  const hn::ScalableTag<uint32_t> wide;
  const hn::Rebind<float, decltype(wide)> floats;
  const hn::Rebind<uint16_t, decltype(wide)> narrow;
  const int64_t end = VectorPart(wide, count);
  for (int64_t i = 0; i < end; i += static_cast<int64_t>(hn::Lanes(wide))) {
    const auto bits = LoadBytes(wide, in + i * 4);
    const auto upper = hn::ShiftRight<16>(bits);
    const auto bias = hn::Add(hn::Set(wide, 0x7fff), hn::And(upper, hn::Set(wide, 1)));
    const auto is_nan = hn::RebindMask(wide, hn::IsNaN(hn::BitCast(floats, bits)));
    const auto result =
        hn::IfThenElse(is_nan, hn::Or(upper, hn::Set(wide, 0x40)), hn::ShiftRight<16>(hn::Add(bits, bias)));
    StoreBytes(hn::TruncateTo(narrow, result), narrow, out + i * 2);
  }
  ConvertTail<float, BFloat16>(in, end, count, out);
}

void UInt8ToFloat32(const std::byte* in, int64_t count, std::byte* out) {
  const hn::ScalableTag<float> wide;
  const hn::Rebind<int32_t, decltype(wide)> integers;
  const hn::Rebind<uint8_t, decltype(wide)> narrow;
  const int64_t end = VectorPart(wide, count);
  for (int64_t i = 0; i < end; i += static_cast<int64_t>(hn::Lanes(wide))) {
    StoreBytes(hn::ConvertTo(wide, hn::PromoteTo(integers, LoadBytes(narrow, in + i))), wide, out + i * 4);
  }
  ConvertTail<uint8_t, float>(in, end, count, out);
}

}  // namespace replayring::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace replayring {

HWY_EXPORT(FillSteps);
HWY_EXPORT(Float32ToFloat16);
HWY_EXPORT(Float32ToBFloat16);
HWY_EXPORT(Float16ToFloat32);
HWY_EXPORT(UInt8ToFloat32);

void FillSteps(int64_t first, int64_t count, int64_t* out) { HWY_DYNAMIC_DISPATCH(FillSteps)(first, count, out); }

void Float32ToFloat16(const std::byte* in, int64_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Float32ToFloat16)(in, count, out);
}

void Float32ToBFloat16(const std::byte* in, int64_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Float32ToBFloat16)(in, count, out);
}

void Float16ToFloat32(const std::byte* in, int64_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(Float16ToFloat32)(in, count, out);
}

void UInt8ToFloat32(const std::byte* in, int64_t count, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(UInt8ToFloat32)(in, count, out);
}

}  // namespace replayring
#endif
