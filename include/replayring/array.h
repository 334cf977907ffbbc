// The strided arrays that carry data into and out of replayring.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "replayring/dtype.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's.

namespace replayring {

// Returns the bytes of one element.
int64_t DTypeSize(DType dtype);
// Returns NumPy's name for the type, such as "float32".
std::string_view DTypeName(DType dtype);
// The inverse of DTypeName. Case is ignored.
absl::StatusOr<DType> ParseDType(std::string_view name);

template <typename T>
constexpr DType DTypeOf() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::kFloat64;
  } else {
    static_assert(std::is_integral_v<U> && sizeof(U) <= 8, "replayring has no dtype for this type");
    constexpr int kLog2 = sizeof(U) == 8 ? 3 : sizeof(U) / 2;
    return static_cast<DType>(static_cast<int>(std::is_signed_v<U> ? DType::kInt8 : DType::kUInt8) + kLog2);
  }
}

using Shape = absl::InlinedVector<int64_t, 6>;

// The same type as cudaStream_t. Null is the default stream.
using GpuStream = CUstream_st*;

class GpuBlock;

// A strided view of memory, on the host or on a GPU. Copies share the memory. An array that replayring returns keeps
// its memory alive and is contiguous; one made without an `owner` only borrows it.
class Array {
 public:
  // Makes an empty uint8 vector.
  Array() : Array(nullptr, DType::kUInt8, {0}) {}
  // `strides` are in bytes and may be negative; none means row-major without gaps.
  Array(void* data, DType dtype, Shape shape, Shape strides = {}, std::shared_ptr<void> owner = nullptr);

  // Borrows row-major memory. A pointer to const gives an array that is refused as an output.
  template <typename T>
  static Array Of(T* data, Shape shape) {
    Array array(const_cast<std::remove_const_t<T>*>(data), DTypeOf<T>(), std::move(shape));
    array.writable_ = !std::is_const_v<T>;
    return array;
  }

  std::byte* bytes() const { return data_; }
  // Returns the first element, or null if T is not the array's dtype.
  template <typename T>
  T* data() const {
    return dtype_ == DTypeOf<T>() ? reinterpret_cast<T*>(data_) : nullptr;
  }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  bool writable() const { return writable_; }

  size_t rank() const { return shape_.size(); }
  int64_t size() const;
  int64_t size_bytes() const { return size() * DTypeSize(dtype_); }
  // Returns whether the axes from `first_axis` on are row-major without gaps.
  bool contiguous(size_t first_axis = 0) const;

  // Returns a view of the indices [begin, begin + count) of the first axis, which must exist.
  Array Rows(int64_t begin, int64_t count) const;
  // Returns a view of the same memory in another layout.
  Array View(Shape shape, Shape strides = {}) const;

  // Returns the index of the GPU that has the memory, if one has. The host cannot read such an array.
  std::optional<int> gpu() const { return gpu_; }
  // Returns the stream that the array is used on. A batch's arrays have none until UseOn().
  std::optional<GpuStream> stream() const { return stream_; }
  // Says that the caller's memory is on a GPU. A call that is given the result reads or writes it in the order of
  // `stream`: after what is queued there before the call, and before what is queued there afterwards. The stream
  // must exist during each call that is given the result, or a batch's copy of it, and is not used at any other time.
  Array OnGpu(int gpu, GpuStream stream) const;
  // Hands a GPU array over, without making the host wait. Work queued on `stream` from now on sees its contents. The
  // memory is not reused until all that any stream has queued when the batch dies is done, and `stream` may be
  // destroyed before the batch. No thread may be capturing a CUDA graph on this GPU during the call. The result is
  // marked with `stream`, as by OnGpu().
  absl::StatusOr<Array> UseOn(GpuStream stream) const;

 private:
  friend class GpuBlock;

  std::byte* data_;
  DType dtype_;
  bool writable_ = true;
  std::optional<int> gpu_;
  std::optional<GpuStream> stream_;
  GpuBlock* block_ = nullptr;  // This is set, and is also the owner, if replayring allocated the memory on a GPU.
  Shape shape_;
  Shape strides_;
  std::shared_ptr<void> owner_;
};

// Named arrays, in the order in which they were added. A nested name is joined with "/", as in "obs/pixels".
class Arrays {
 public:
  using value_type = std::pair<std::string, Array>;

  Arrays() = default;
  Arrays(std::initializer_list<value_type> items) : items_(items) {}

  void Add(std::string name, Array array) { items_.emplace_back(std::move(name), std::move(array)); }
  void reserve(size_t count) { items_.reserve(count); }

  // Returns null if there is no such array.
  const Array* Find(std::string_view name) const;
  // Throws std::out_of_range if there is no such array, like the standard containers.
  const Array& at(std::string_view name) const;

  const value_type& item(size_t index) const { return items_[index]; }
  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<value_type> items_;
};

}  // namespace replayring
