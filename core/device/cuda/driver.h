// NVIDIA's driver, loaded when a GPU is first asked for. So one binary runs with or without it.
#pragma once

#include <cuda.h>

#include "absl/status/statusor.h"

namespace replayring {

// cuda.h turns each name into that of its current version, such as cuMemAlloc_v2. Before CUDA 13 it leaves
// cuDeviceGetUuid alone, whose first version gives all MIG instances of a card the same UUID.
#define RR_DRIVER_FUNCTIONS(X)      \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuCtxSynchronize)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetUuid_v2)             \
  X(cuDevicePrimaryCtxRelease)      \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDriverGetVersion)             \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventQuery)                   \
  X(cuEventRecord)                  \
  X(cuEventSynchronize)             \
  X(cuGetErrorString)               \
  X(cuInit)                         \
  X(cuLaunchKernel)                 \
  X(cuMemAddressFree)               \
  X(cuMemAddressReserve)            \
  X(cuMemAlloc)                     \
  X(cuMemCreate)                    \
  X(cuMemExportToShareableHandle)   \
  X(cuMemFree)                      \
  X(cuMemFreeHost)                  \
  X(cuMemGetAllocationGranularity)  \
  X(cuMemGetInfo)                   \
  X(cuMemHostAlloc)                 \
  X(cuMemImportFromShareableHandle) \
  X(cuMemMap)                       \
  X(cuMemRelease)                   \
  X(cuMemSetAccess)                 \
  X(cuMemUnmap)                     \
  X(cuMemcpyDtoHAsync)              \
  X(cuMemcpyHtoDAsync)              \
  X(cuModuleGetFunction)            \
  X(cuModuleLoadData)               \
  X(cuStreamCreate)                 \
  X(cuStreamDestroy)                \
  X(cuStreamWaitEvent)              \
  X(cuThreadExchangeStreamCaptureMode)

struct Driver {
  // Loads and starts it, once. An error says why no GPU can be used.
  static absl::StatusOr<const Driver*> Get();

  // `doing` completes "cannot ...".
  absl::Status Check(CUresult result, const char* doing) const;

#define RR_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  RR_DRIVER_FUNCTIONS(RR_DECLARE)
#undef RR_DECLARE
  // cuCtxRecordEvent, or null before CUDA 12.5.
  CUresult (*record_context)(CUcontext context, CUevent event) = nullptr;
};

// Makes a context the thread's current one, and then restores the one before, which may be a framework's.
//
// Meanwhile the thread ignores the capture of CUDA graphs. By default, allocating or asking about an event on any
// thread would fail, and spoil the learner's capture.
class InContext {
 public:
  InContext(const Driver& driver, CUcontext context)
      : driver_(driver), pushed_(driver.cuCtxPushCurrent(context) == CUDA_SUCCESS) {
    driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    driver_.cuThreadExchangeStreamCaptureMode(&capture_mode_);
    CUcontext popped = nullptr;
    if (pushed_) driver_.cuCtxPopCurrent(&popped);
  }

  const Driver* operator->() const { return &driver_; }

 private:
  const Driver& driver_;
  const bool pushed_;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace replayring
