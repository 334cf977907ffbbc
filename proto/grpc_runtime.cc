#include "proto/grpc_runtime.h"

#include <grpc/grpc.h>

#include "core/fork.h"

namespace replayring {

namespace {

// gRPC allocates and frees its receive buffers by the megabyte. glibc would return that memory to the kernel each
// time, and fault it in again, until the process has once freed a large block: it then keeps twice as much. Unlike
// mallopt, this leaves the user's own settings in force.
void KeepReceiveBuffersMapped() {
  constexpr size_t kBlockBytes = size_t{30} << 20;  // glibc takes no notice of one above 32 MiB.
  void* volatile block = std::malloc(kBlockBytes);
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
