// Moves arrays to, from and within a GPU, in the order of their streams.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/device/cuda/gpu.h"
#include "replayring/array.h"

namespace replayring {

// Makes `stream` wait until `array` is complete.
absl::Status BeginUse(Gpu& gpu, const Array& array, GpuStream stream);
// Makes the array's block and its own stream wait for `done`, so that its owner may change or free it at once.
absl::Status EndUse(Gpu& gpu, const Array& array, const Event& done);
// Like BeginUse, for a borrower whose use we cannot see. The array's block goes to `loans` when it dies.
absl::Status Lend(Gpu& gpu, const Array& array, GpuStream stream, GpuLoans& loans);
// Makes the host wait until `array` is complete.
absl::Status AwaitArray(const Array& array);

// Copies of contiguous host arrays, in one block. It has read them when it returns.
absl::StatusOr<std::vector<Array>> Upload(Gpu& gpu, BlockPool& pool, std::span<const Array* const> arrays);
// Waits for a contiguous array, and copies it to the host.
absl::Status Download(const Array& from, std::byte* to);

// Whether the array is on that GPU, and can become `dtype` there. Only the host can refuse an integer that is too wide.
bool ConvertsOn(std::optional<int> gpu, const Array& array, DType dtype);
// Copies between arrays of one shape, for which ConvertsOn(to.gpu(), from, to.dtype()) holds.
absl::Status ConvertOnGpu(const Array& from, const Array& to);
// The array as contiguous `dtype`: itself if it is that already. With `rows`, just those indices of its first axis.
absl::StatusOr<Array> DenseOnGpu(const Array& array, DType dtype, std::span<const int64_t> rows = {});

}  // namespace replayring
