#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "core/device/cuda/gpu.h"
#include "core/device/kernels.h"

namespace replayring {

// For rings whose fields are on `gpu`, and whose flags are on the host, where `executor` gathers them. All launches
// go to one stream of its own, and destroying it waits for them.
absl::StatusOr<std::unique_ptr<Kernels>> MakeGpuKernels(Gpu& gpu, Executor& executor);

}  // namespace replayring
