#include "proto/grpc_runtime.h"

#include <arpa/inet.h>
#include <grpc/grpc.h>

#include <regex>

#include "absl/strings/match.h"
#include "core/fork.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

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

bool HostPort::loopback() const {
  in_addr ipv4{};
  if (inet_pton(AF_INET, host.c_str(), &ipv4) == 1) return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  return host == "[::1]" || absl::EqualsIgnoreCase(host, "localhost");
}

std::string HostPort::ToString() const { return fmt::format("{}:{}", host, port); }

absl::StatusOr<HostPort> ParseHostPort(std::string_view address) {
  constexpr int kLastPort = 65535;
  const std::regex form(R"(([\w.-]+|\[[\w:.%]+\]):(\d{1,5}))");
  std::match_results<std::string_view::const_iterator> parts;
  if (std::ssize(address) > kMaxNameBytes || !std::regex_match(address.begin(), address.end(), parts, form) ||
      std::stoi(parts[2]) > kLastPort) {
    return InvalidArgument("expected an address of the form HOST:PORT, such as 127.0.0.1:7373, got {}", Quote(address));
  }
  return HostPort{parts[1], std::stoi(parts[2])};
}

}  // namespace replayring
