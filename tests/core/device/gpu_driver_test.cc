// The driver's functions, against the toolkit's stub of the real library.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include "core/device/cuda/driver.h"

namespace replayring::test {
namespace {

TEST(GpuDriverTest, NvidiasLibraryHasEveryFunctionThatIsLoaded) {
#ifndef RR_NVIDIA_STUB
  GTEST_SKIP() << "the CUDA toolkit has no libcuda.so";
#else
  void* const library = dlopen(RR_NVIDIA_STUB, RTLD_NOW);
  ASSERT_NE(library, nullptr) << RR_NVIDIA_STUB;
  EXPECT_EQ(dlsym(library, "SimulateFailure"), nullptr) << "this is the simulator";
#define RR_NAME_OF(name) #name
#define RR_VERSIONED_NAME(name) RR_NAME_OF(name),
  for (const char* name : {RR_DRIVER_FUNCTIONS(RR_VERSIONED_NAME)}) EXPECT_NE(dlsym(library, name), nullptr) << name;
#if CUDA_VERSION >= 12050
  static_assert(std::is_same_v<decltype(Driver::record_context), decltype(&cuCtxRecordEvent)>);
  EXPECT_NE(dlsym(library, "cuCtxRecordEvent"), nullptr);
#endif
  dlclose(library);
#endif
}

}  // namespace
}  // namespace replayring::test
