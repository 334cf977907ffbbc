// A GPU without one: a libcuda.so.1 that is as unforgiving as CUDA's rules allow.
//
//   - A device address is not a valid pointer, so the host crashes if it touches one.
//   - Queued work runs only when something waits for it, and then only what that depends on. A missing order between
//     two streams gives wrong data every time.
//   - An access that is out of bounds, misaligned, on another GPU or to freed memory aborts the process.
//   - A destroyed stream still owes its queued work, and any further use of its handle aborts the process.
//   - Recording or waiting for a whole context spoils the capture of a graph on any thread, in any capture mode.
//
// There are two GPUs of 8 GiB. CUDA_VISIBLE_DEVICES chooses among them.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>

#pragma GCC visibility push(default)
#include <cuda.h>
// These are weak, so that a test program also starts with NVIDIA's driver, which lacks them.
//
// Makes every launch fail, as after a fault of the hardware, or work again.
extern "C" [[gnu::weak]] void SimulateFailure(bool failed);
// While another thread captures a CUDA graph, calls fail on the threads that have not opted out of its checks.
// Returns false if the capture that was active until now has been spoiled.
extern "C" [[gnu::weak]] bool SimulateCapture(bool active);
// Takes cuCtxRecordEvent away, which came with CUDA 12.5, or gives it back.
extern "C" [[gnu::weak]] void SimulateOldDriver(bool old);
// Toolkits before 12.5 don't declare it.
extern "C" CUresult cuCtxRecordEvent(CUcontext context, CUevent event);  // NOLINT
#pragma GCC visibility pop

#include "core/device/cuda/kernels/arguments.h"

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
// Says whether a call conflicts with a capture, which it then spoils. The caller must hold the lock.
bool SpoilsCapture(bool whole_context = false);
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
