// Devices, contexts and modules.
#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/simulation.h"

namespace replayring::simulated {
namespace {

// Plain data, as batches may die after a thread's or the process's objects have.
thread_local std::array<CUcontext, 16> context_stack;
thread_local size_t context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool capturing = false;
bool capture_spoiled = false;

CUresult CheckDevice(int index) { return VisibleGpu(index) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }

}  // namespace

void Fault(const char* what) {
  std::fprintf(stderr, "simulated GPU: %s\n", what);
  std::abort();
}

std::mutex& BigLock() {
  static auto* const kLock = new std::mutex;
  return *kLock;
}

CUcontext CurrentContext() { return context_depth > 0 ? context_stack[context_depth - 1] : nullptr; }

bool SpoilsCapture(bool whole_context) {
  const bool spoils = capturing && (whole_context || capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
  capture_spoiled |= spoils;
  return spoils;
}

int VisibleGpu(int index) {
  static const auto* const kVisible = [] {
    const char* const listed = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
    auto* gpus = new std::vector<int>;
    for (const char digit : std::string_view(listed != nullptr ? listed : "0,1")) {
      if (digit >= '0' && digit < '0' + kGpus) gpus->push_back(digit - '0');
    }
    return gpus;
  }();
  return index >= 0 && index < std::ssize(*kVisible) ? (*kVisible)[index] : -1;
}

}  // namespace replayring::simulated

using namespace replayring;             // NOLINT(google-build-using-namespace,google-global-names-in-headers)
using namespace replayring::simulated;  // NOLINT(google-build-using-namespace,google-global-names-in-headers)

bool SimulateCapture(bool active) {
  const std::scoped_lock lock(BigLock());
  capturing = active;
  return !std::exchange(capture_spoiled, false);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned /*flags*/) { return VisibleGpu(0) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected" : "a simulated error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  for (*count = 0; VisibleGpu(*count) >= 0;) ++*count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) { return CheckDevice(*device = index); }

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  std::snprintf(name, room, "simulated GPU");
  return CheckDevice(device);
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  std::memset(uuid, 0xf0 + VisibleGpu(device), sizeof(*uuid));
  return CheckDevice(device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  static std::array<CUctx_st, kGpus> contexts = {{{0}, {1}}};
  *context = &contexts[std::max(0, VisibleGpu(device))];
  return CheckDevice(device);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return CheckDevice(device); }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context_depth == context_stack.size()) Fault("contexts are pushed and not popped");
  context_stack[context_depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack[--context_depth];
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatbinMagic = 0xba55ed50;
  *module = static_cast<CUmodule>(const_cast<void*>(image));
  return WithContext([&](int /*gpu*/) {
    return *static_cast<const uint32_t*>(image) == kFatbinMagic ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
  });
}

// A function is its place in kKernelNames. The real image must have its code.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto* header = reinterpret_cast<const uint64_t*>(module);
  const std::string_view image(reinterpret_cast<const char*>(header + 2), header[1]);
  const auto* const known = std::ranges::find(cuda::kKernelNames, std::string_view(name));
  if (known == cuda::kKernelNames.end() || image.find(".text." + std::string(name) + '\0') == std::string_view::npos) {
    return CUDA_ERROR_NOT_FOUND;
  }
  *function = reinterpret_cast<CUfunction>(const_cast<const char**>(known));
  return CUDA_SUCCESS;
}
