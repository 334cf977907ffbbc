#include "core/device/cuda/driver.h"

#include <dlfcn.h>

#include "core/base/status.h"
#include "core/os/fork.h"

namespace replayring {
namespace {

constexpr int kVersionsPerMajor = 1000;

absl::StatusOr<Driver> LoadDriver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps its text for each thread.
  if (library == nullptr) return FailedPrecondition("no NVIDIA driver is installed ({})", dlerror());
  Driver driver;
  const char* missing = nullptr;
  const auto load = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
#define RR_QUOTE(name) #name
#define RR_LOAD(name) load(driver.name, RR_QUOTE(name));
  RR_DRIVER_FUNCTIONS(RR_LOAD)
#undef RR_LOAD
#undef RR_QUOTE
  if (missing != nullptr) return FailedPrecondition("the NVIDIA driver is too old: it has no {}", missing);
  load(driver.record_context, "cuCtxRecordEvent");
  int version = 0;
  RR_RETURN_IF_ERROR(driver.Check(driver.cuInit(0), "start the NVIDIA driver"));
  RR_RETURN_IF_ERROR(driver.Check(driver.cuDriverGetVersion(&version), "ask the NVIDIA driver for its version"));
  if (version / kVersionsPerMajor < CUDA_VERSION / kVersionsPerMajor) {
    return FailedPrecondition(
        "the NVIDIA driver is for CUDA {}, but replayring was built with CUDA {}; update the driver, or build from "
        "source with an older nvcc",
        version / kVersionsPerMajor, CUDA_VERSION / kVersionsPerMajor);
  }
  return driver;
}

}  // namespace

absl::StatusOr<const Driver*> Driver::Get() {
  static const ForkGuard kFirstUser;
  RR_RETURN_IF_ERROR(kFirstUser.Check());
  static const auto* const kLoaded = new absl::StatusOr<Driver>(LoadDriver());  // Memory may be freed during exit.
  if (!kLoaded->ok()) return kLoaded->status();
  return &**kLoaded;
}

absl::Status Driver::Check(CUresult result, const char* doing) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return {
      result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
      fmt::format("cannot {}: {} (CUDA error {})", doing, text != nullptr ? text : "failed", int{result})};
}

}  // namespace replayring
