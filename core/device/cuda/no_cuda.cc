// Stands in for the CUDA files in a build without nvcc.
#include "core/device/cuda/gpu.h"

namespace replayring {

absl::StatusOr<Gpu*> Gpu::Open(int /*index*/) {
  return absl::FailedPreconditionError("this replayring was built without CUDA; build it again with nvcc on the PATH");
}

absl::StatusOr<Gpu*> Gpu::OpenByUuid(std::string_view /*uuid*/) { return Open(0); }

}  // namespace replayring
