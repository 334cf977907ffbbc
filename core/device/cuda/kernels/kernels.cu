// The kernels' entry points. This is all that nvcc compiles: the host code launches them through the driver.
#include "core/device/cuda/kernels/append.h"
#include "core/device/cuda/kernels/convert.h"
#include "core/device/cuda/kernels/gather.h"
#include "core/device/cuda/kernels/scatter.h"

namespace replayring::cuda {

template <typename T>
RR_DEVICE T& At(Address address) {
  return *reinterpret_cast<T*>(address);  // With __cvta_global_to_generic, nvcc 13.0 never finishes.
}

#define RR_KERNEL(name)                                                                                              \
  extern "C" __global__ __launch_bounds__(kBlockThreads) void name(const __grid_constant__ name##Arguments values) { \
    RunThread(values, {blockIdx.x, static_cast<int>(threadIdx.x)});                                                  \
  }

RR_KERNEL(Gather)
RR_KERNEL(Append)
RR_KERNEL(Scatter)
RR_KERNEL(Convert)

}  // namespace replayring::cuda
