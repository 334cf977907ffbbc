#include "core/device/cuda/arrays.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/base/dtypes.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/axes.h"

namespace replayring {
namespace {

absl::StatusOr<Gpu*> GpuOf(const Array& array) { return Gpu::Open(array.gpu().value_or(-1)); }

absl::Status CheckAligned(const Array& array) {
  uint64_t bits = AddressOf(array.bytes());
  for (size_t axis = 0; axis < array.rank(); ++axis) bits |= array.shape()[axis] > 1 ? array.strides()[axis] : 0;
  if (bits % DTypeSize(array.dtype()) == 0) return absl::OkStatus();
  return InvalidArgument("the elements of a GPU array of {} must be aligned to their size", FormatType(array));
}

// Turns the last axis into units as wide as both sides allow, and returns their width.
int32_t WidenUnits(const Array& from, const Array& to, Axes& axes) {
  const int64_t size = DTypeSize(to.dtype());
  Axis& last = axes.back();
  if (from.dtype() != to.dtype() || last.from_stride != size || last.to_stride != size) return size;
  uint64_t bits = cuda::kWidestUnit | AddressOf(from.bytes()) | AddressOf(to.bytes()) | last.size * size;
  for (const Axis& axis : std::span(axes).first(axes.size() - 1)) bits |= axis.from_stride | axis.to_stride;
  const int32_t width = 1 << std::countr_zero(bits);
  last = {last.size * size / width, width, width};
  return width;
}

absl::Status FollowOwnStream(Gpu& gpu, const Array& array, GpuStream stream) {
  const GpuStream own = array.stream().value_or(stream);
  if (own == stream) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const Event complete, gpu.Record(own));
  return gpu.Follow(stream, complete);
}

// With `picks`, index i of the first axis of `to` gets index picks[i] of `from`.
absl::Status LaunchConvert(Gpu& gpu, const Array& from, const Array& to, const Array* picks, GpuStream stream) {
  RR_RETURN_IF_ERROR(CheckAligned(from));
  RR_RETURN_IF_ERROR(CheckAligned(to));
  Axes axes = MergeAxes(from, to, picks != nullptr ? 1 : 0);
  if (picks != nullptr) axes.insert(axes.begin(), {picks->size(), from.strides()[0], to.strides()[0]});
  if (axes.size() > cuda::kMostAxes) return InvalidArgument("a GPU array has at most {} axes", cuda::kMostAxes);
  cuda::ConvertArguments arguments{.from = AddressOf(from.bytes()),
                                   .to = AddressOf(to.bytes()),
                                   .picks = picks != nullptr ? AddressOf(picks->bytes()) : 0,
                                   .units = 1,
                                   .width = WidenUnits(from, to, axes),
                                   .rank = static_cast<int32_t>(axes.size()),
                                   .from_dtype = from.dtype(),
                                   .to_dtype = to.dtype(),
                                   .axes = {}};
  for (size_t i = 0; i < axes.size(); ++i) {
    arguments.axes[i] = {Divider(axes[i].size), axes[i].from_stride, axes[i].to_stride};
    arguments.units *= axes[i].size;
  }
  for (const Array* array : {&from, &to, picks}) {
    if (array != nullptr) RR_RETURN_IF_ERROR(BeginUse(gpu, *array, stream));
  }
  RR_RETURN_IF_ERROR(
      gpu.Launch(stream, cuda::Kernel::kConvert, DivideUp(arguments.units, cuda::kUnitsPerBlock), &arguments));
  RR_ASSIGN_OR_RETURN(const Event done, gpu.Record(stream));
  if (GpuBlock* block = GpuBlock::Of(to)) block->set_ready(done);
  if (picks != nullptr) RR_RETURN_IF_ERROR(EndUse(gpu, *picks, done));
  return EndUse(gpu, from, done);
}

}  // namespace

absl::StatusOr<Array> Array::UseOn(GpuStream stream) const {
  if (!gpu()) return *this;
  RR_ASSIGN_OR_RETURN(Gpu* const device, GpuOf(*this));
  RR_RETURN_IF_ERROR(Lend(*device, *this, stream, device->loans()));
  RR_RETURN_IF_ERROR(device->loans().Settle().status());
  return OnGpu(device->index(), stream);
}

absl::Status Lend(Gpu& gpu, const Array& array, GpuStream stream, GpuLoans& loans) {
  RR_RETURN_IF_ERROR(BeginUse(gpu, array, stream));
  if (GpuBlock* block = GpuBlock::Of(array)) block->LendThrough(loans);
  return absl::OkStatus();
}

absl::Status BeginUse(Gpu& gpu, const Array& array, GpuStream stream) {
  if (const GpuBlock* block = GpuBlock::Of(array)) RR_RETURN_IF_ERROR(block->Follow(stream));
  return FollowOwnStream(gpu, array, stream);
}

absl::Status EndUse(Gpu& gpu, const Array& array, const Event& done) {
  if (GpuBlock* block = GpuBlock::Of(array)) block->KeepUntil(done);
  const std::optional<GpuStream> own = array.stream();
  return own ? gpu.Follow(*own, done) : absl::OkStatus();
}

absl::Status AwaitArray(const Array& array) {
  if (const GpuBlock* block = GpuBlock::Of(array)) RR_RETURN_IF_ERROR(block->AwaitReady());
  const std::optional<GpuStream> own = array.stream();
  if (!own) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(Gpu* const gpu, GpuOf(array));
  RR_ASSIGN_OR_RETURN(const Event complete, gpu->Record(*own));
  return complete->Await();
}

absl::StatusOr<std::vector<Array>> Upload(Gpu& gpu, BlockPool& pool, std::span<const Array* const> arrays) {
  constexpr int64_t kChunkBytes = int64_t{2} << 20;  // The host fills one while the GPU reads the one before.
  std::vector<ArrayType> types;
  types.reserve(arrays.size());
  for (const Array* array : arrays) types.push_back({array->dtype(), array->shape()});
  RR_ASSIGN_OR_RETURN(std::vector<Array> copies,
                      AllocateGpuArrays(types, gpu, [&](Gpu& /*same*/, int64_t bytes) { return pool.Acquire(bytes); }));
  GpuBlock& block = *GpuBlock::Of(copies.front());
  const GpuStream stream = gpu.stream(Gpu::Direction::kToGpu);
  const int64_t total = copies.back().bytes() - block.data() + copies.back().size_bytes();
  for (int64_t begin = 0; begin < total; begin += kChunkBytes) {
    const int64_t end = std::min(begin + kChunkBytes, total);
    RR_ASSIGN_OR_RETURN(const std::shared_ptr<GpuBlock> chunk, gpu.pinned().Acquire(end - begin));
    for (size_t i = 0; i < arrays.size(); ++i) {
      const int64_t offset = copies[i].bytes() - block.data();
      const int64_t first = std::max(begin, offset);
      const int64_t count = std::min(end, offset + copies[i].size_bytes()) - first;
      if (count > 0) std::memcpy(chunk->data() + (first - begin), arrays[i]->bytes() + (first - offset), count);
    }
    RR_RETURN_IF_ERROR(gpu.Copy(stream, Gpu::Direction::kToGpu, block.data() + begin, chunk->data(), end - begin));
    RR_ASSIGN_OR_RETURN(const Event copied, gpu.Record(stream));
    chunk->set_ready(copied);
    block.set_ready(copied);
  }
  return copies;
}

absl::Status Download(const Array& from, std::byte* to) {
  RR_ASSIGN_OR_RETURN(Gpu* const gpu, GpuOf(from));
  RR_RETURN_IF_ERROR(AwaitArray(from));  // First, or the stream that all downloads share would wait with it.
  const GpuStream stream = gpu->stream(Gpu::Direction::kToHost);
  RR_RETURN_IF_ERROR(gpu->Copy(stream, Gpu::Direction::kToHost, to, from.bytes(), from.size_bytes()));
  RR_ASSIGN_OR_RETURN(const Event copied, gpu->Record(stream));
  return copied->Await();
}

bool ConvertsOn(std::optional<int> gpu, const Array& array, DType dtype) {
  return gpu && array.gpu() == gpu && AlwaysFits(array.dtype(), dtype);
}

absl::Status ConvertOnGpu(const Array& from, const Array& to) {
  RR_ASSIGN_OR_RETURN(Gpu* const gpu, GpuOf(to));
  return LaunchConvert(*gpu, from, to, nullptr, to.stream().value_or(nullptr));
}

absl::StatusOr<Array> DenseOnGpu(const Array& array, DType dtype, std::span<const int64_t> rows) {
  RR_RETURN_IF_ERROR(CheckAligned(array));
  if (rows.empty() && array.dtype() == dtype && array.contiguous()) return array;
  RR_ASSIGN_OR_RETURN(Gpu* const gpu, GpuOf(array));
  ArrayType type{dtype, array.shape()};
  std::vector<Array> picks;
  if (!rows.empty()) {
    type.shape[0] = std::ssize(rows);
    const Array listed = Array::Of(rows.data(), {std::ssize(rows)});
    RR_ASSIGN_OR_RETURN(picks, Upload(*gpu, gpu->staging(), std::array{&listed}));
  }
  const auto staged = [](Gpu& on, int64_t bytes) { return on.staging().Acquire(bytes); };
  RR_ASSIGN_OR_RETURN(const std::vector<Array> dense, AllocateGpuArrays(std::span(&type, 1), *gpu, staged));
  RR_RETURN_IF_ERROR(
      LaunchConvert(*gpu, array, dense[0], picks.empty() ? nullptr : picks.data(), array.stream().value_or(nullptr)));
  return dense[0];
}

}  // namespace replayring
