// A GPU without one: a libcuda.so.1 that is as unforgiving as CUDA's rules allow.
//
//   - A device address is not a valid pointer, so the host crashes if it touches one.
//   - Queued work runs only when something waits for it, and then only what that depends on. A missing order between
//     two streams gives wrong data every time.
//   - An access that is out of bounds, misaligned, on another GPU or to freed memory aborts the process.
//
// There are two GPUs of 8 GiB. CUDA_VISIBLE_DEVICES chooses among them.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#pragma GCC visibility push(default)
#include <cuda.h>
// Makes every launch fail, as after a fault of the hardware, or work again.
extern "C" void SimulateFailure(bool failed);
// While another thread captures a CUDA graph, calls fail on the threads that have not opted out of its checks.
extern "C" void SimulateCapture(bool active);
#pragma GCC visibility pop

#include "core/kernels/cuda/arguments.h"

struct CUctx_st {  // NOLINT(readability-identifier-naming): CUDA's.
  int gpu;
};

namespace replayring::simulated {

inline constexpr int kGpus = 2;

[[noreturn]] void Fault(const char* what);

// Held by each call of the driver, and so by all work.
std::mutex& BigLock();
// Or null.
CUcontext CurrentContext();
// With the lock held.
bool SpoilsCapture();
// The GPU that the process knows by this number, or -1.
int VisibleGpu(int index);

// Runs `call` with the lock and the current context's GPU.
template <typename Call>
CUresult WithContext(Call call) {
  const std::scoped_lock lock(BigLock());
  if (SpoilsCapture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return CurrentContext() != nullptr ? call(CurrentContext()->gpu) : CUDA_ERROR_INVALID_CONTEXT;
}

// The host's way to device memory that must be allocated, and on `gpu`.
std::byte* Reach(int gpu, CUdeviceptr address, size_t bytes);
bool IsPinned(const void* memory, size_t bytes);

// Runs all threads of a kernel later, with a copy of its arguments.
std::function<void()> BindKernel(int gpu, cuda::Kernel kernel, int64_t blocks, const void* arguments);

}  // namespace replayring::simulated
