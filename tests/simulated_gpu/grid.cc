// The kernels' own bodies, a thread at a time.
#include "core/device/cuda/kernels/append.h"
#include "core/device/cuda/kernels/convert.h"
#include "core/device/cuda/kernels/gather.h"
#include "core/device/cuda/kernels/scatter.h"
#include "tests/simulated_gpu/simulation.h"

namespace replayring {
namespace {

int running_gpu = 0;
bool backwards = false;

// Every other launch runs its threads in reverse, so that a result which depends on their order shows.
template <typename Arguments>
std::function<void()> Bind(int gpu, int64_t blocks, const void* arguments) {
  return [gpu, blocks, values = *static_cast<const Arguments*>(arguments)] {
    running_gpu = gpu;
    backwards = !backwards;
    const int64_t threads = blocks * cuda::kBlockThreads;
    for (int64_t i = 0; i < threads; ++i) {
      const int64_t thread = backwards ? threads - 1 - i : i;
      cuda::RunThread(values, {thread / cuda::kBlockThreads, static_cast<int>(thread % cuda::kBlockThreads)});
    }
  };
}

}  // namespace

template <typename T>
T& cuda::At(Address address) {
  if (address % alignof(T) != 0) simulated::Fault("a kernel made a misaligned access");
  return *reinterpret_cast<T*>(simulated::Reach(running_gpu, address, sizeof(T)));
}

std::function<void()> simulated::BindKernel(int gpu, cuda::Kernel kernel, int64_t blocks, const void* arguments) {
  constexpr std::array kBinders = {Bind<cuda::GatherArguments>, Bind<cuda::AppendArguments>,
                                   Bind<cuda::ScatterArguments>, Bind<cuda::ConvertArguments>};
  return kBinders.at(static_cast<size_t>(kernel))(gpu, blocks, arguments);
}

}  // namespace replayring
