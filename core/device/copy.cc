#include "core/device/copy.h"

#include "core/base/status.h"
#include "core/device/cpu/convert.h"
#include "core/device/cuda/arrays.h"

namespace replayring {
namespace {

absl::StatusOr<Array> DenseOnHost(const Array& array, DType dtype) {
  return MakeDense(array, dtype, std::nullopt, ProcessPool()->allocator());
}

absl::Status CopyToHost(const Array& from, const Array& to) {
  if (from.dtype() != to.dtype() || !to.contiguous()) {
    RR_ASSIGN_OR_RETURN(const Array copy, DenseOnHost(from, from.dtype()));
    return ConvertOnCpu(copy, to);
  }
  RR_ASSIGN_OR_RETURN(const Array dense, DenseOnGpu(from, from.dtype()));
  return Download(dense, to.bytes());
}

absl::Status CopyToGpu(const Array& from, const Array& to, int index) {
  if (ConvertsOn(index, from, to.dtype())) return ConvertOnGpu(from, to);
  RR_ASSIGN_OR_RETURN(Gpu* const gpu, Gpu::Open(index));
  RR_ASSIGN_OR_RETURN(const Array dense, DenseOnHost(from, to.dtype()));
  RR_ASSIGN_OR_RETURN(const std::vector<Array> uploaded, Upload(*gpu, gpu->batches(), std::array{&dense}));
  return ConvertOnGpu(uploaded[0], to);
}

}  // namespace

absl::Status CopyArray(const Array& from, const Array& to) {
  if (!from.gpu() && !to.gpu()) return ConvertOnCpu(from, to);
  RR_CHECK(from.shape() == to.shape() && CanConvert(from.dtype(), to.dtype()));
  if (from.size() == 0) return absl::OkStatus();
  const std::optional<int> gpu = to.gpu();
  return gpu ? CopyToGpu(from, to, *gpu) : CopyToHost(from, to);
}

absl::StatusOr<Arrays> CloneArrays(const Arrays& arrays, Allocator allocate) {
  std::vector<ArrayType> types;
  types.reserve(arrays.size());
  for (const auto& [name, array] : arrays) types.push_back({array.dtype(), array.shape()});
  RR_ASSIGN_OR_RETURN(std::vector<Array> copies, AllocateArrays(types, allocate));
  Arrays clone;
  for (size_t i = 0; i < arrays.size(); ++i) {
    RR_RETURN_IF_ERROR(CopyArray(arrays.item(i).second, copies[i]));
    clone.Add(arrays.item(i).first, std::move(copies[i]));
  }
  return clone;
}

absl::StatusOr<Array> OnHost(const Array& array) { return array.gpu() ? DenseOnHost(array, array.dtype()) : array; }

absl::StatusOr<Array> MakeDense(const Array& array, DType dtype, std::optional<int> gpu, Allocator allocate) {
  if (array.size() == 0) return Array(nullptr, dtype, array.shape());
  if (ConvertsOn(gpu, array, dtype)) return DenseOnGpu(array, dtype);
  if (!array.gpu() && array.dtype() == dtype && array.contiguous()) return array;
  const ArrayType type{dtype, array.shape()};
  RR_ASSIGN_OR_RETURN(const std::vector<Array> dense, AllocateArrays(std::span(&type, 1), allocate));
  RR_RETURN_IF_ERROR(CopyArray(array, dense[0]));
  return dense[0];
}

}  // namespace replayring
