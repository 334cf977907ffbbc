#include "replayring/array.h"

#include <array>
#include <stdexcept>

#include "absl/strings/ascii.h"
#include "core/base/dtypes.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

constexpr std::array<std::string_view, kNumDTypes> kDTypeNames = {"bool",     "int8",    "int16",  "int32",  "int64",
                                                                  "uint8",    "uint16",  "uint32", "uint64", "float16",
                                                                  "bfloat16", "float32", "float64"};

}  // namespace

int64_t DTypeSize(DType dtype) { return ElementBytes(dtype); }

std::string_view DTypeName(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }

absl::StatusOr<DType> ParseDType(std::string_view name) {
  const std::string lower = absl::AsciiStrToLower(std::string(name));
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (kDTypeNames[i] == lower) return static_cast<DType>(i);
  }
  return InvalidArgument(
      "unknown dtype {}; expected bool, int8/16/32/64, uint8/16/32/64, float16, bfloat16, float32 or float64",
      Quote(name));
}

Array::Array(void* data, DType dtype, Shape shape, Shape strides, std::shared_ptr<void> owner)
    : data_(static_cast<std::byte*>(data)),
      dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      owner_(std::move(owner)) {
  if (strides_.empty()) {
    strides_.resize(rank());
    int64_t stride = DTypeSize(dtype_);
    for (size_t axis = rank(); axis-- > 0;) {
      strides_[axis] = stride;
      stride = SizeProduct(stride, shape_[axis]);
    }
  }
  RR_CHECK(strides_.size() == rank());
}

int64_t Array::size() const { return SizeProduct(1, shape_); }

bool Array::contiguous(size_t first_axis) const {
  int64_t stride = DTypeSize(dtype_);
  for (size_t axis = rank(); axis-- > first_axis;) {
    if (shape_[axis] != 1 && strides_[axis] != stride) return false;
    stride = SizeProduct(stride, shape_[axis]);
  }
  return true;
}

Array Array::Rows(int64_t begin, int64_t count) const {
  RR_CHECK(rank() > 0 && begin >= 0 && count >= 0 && begin + count <= shape_[0]);
  Array rows = *this;
  rows.data_ += begin * strides_[0];
  rows.shape_[0] = count;
  return rows;
}

Array Array::View(Shape shape, Shape strides) const {
  Array view(data_, dtype_, std::move(shape), std::move(strides), owner_);
  view.writable_ = writable_;
  view.gpu_ = gpu_;
  view.stream_ = stream_;
  view.block_ = block_;
  return view;
}

Array Array::OnGpu(int gpu, GpuStream stream) const {
  Array placed = *this;
  placed.gpu_ = gpu;
  placed.stream_ = stream;
  return placed;
}

const Array* Arrays::Find(std::string_view name) const {
  for (const auto& [item_name, array] : items_) {
    if (item_name == name) return &array;
  }
  return nullptr;
}

const Array& Arrays::at(std::string_view name) const {
  const Array* array = Find(name);
  if (array == nullptr) throw std::out_of_range("no array is named " + Quote(name));
  return *array;
}

}  // namespace replayring
