#include "wire/grpc_runtime.h"

#include <grpc/grpc.h>

#include <algorithm>

#include "absl/synchronization/mutex.h"
#include "core/os/fork.h"
#include "core/os/system_memory.h"

// Under ThreadSanitizer, Abseil's header expects its library to have this function, which a prebuilt one lacks.
#if defined(__SANITIZE_THREAD__) && ABSL_LTS_RELEASE_VERSION >= 20240116
void absl::Mutex::Dtor() {}
#endif

namespace replayring {

namespace {

// gRPC allocates and frees its receive buffers by the megabyte. glibc would return that memory to the kernel each
// time, and fault it in again, until the process has once freed a large block: it then keeps twice as much. Unlike
// mallopt, this leaves the user's own settings in force. Without it, large appends take 1.8 times as long and large
// batches 1.5 times. It costs each process a few tens of MiB that glibc keeps.
void KeepReceiveBuffersMapped() {
  constexpr int64_t kMostBytes = int64_t{30} << 20;  // glibc takes no notice of a block above 32 MiB.
  // It keeps that much for each of its arenas, which a small container cannot afford.
  void* volatile block = std::malloc(std::min(kMostBytes, SystemMemory() / 1024));
  std::free(block);
}

}  // namespace

absl::Status StartGrpc() {
  static const ForkGuard kFirstUser = [] {
    KeepReceiveBuffersMapped();
    grpc_init();
    return ForkGuard();
  }();
  return kFirstUser.Check();
}

}  // namespace replayring
