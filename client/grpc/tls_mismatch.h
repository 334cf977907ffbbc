// Tells a server that is not there yet from one that this client's TLS settings can never reach.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "core/base/wait.h"
#include "wire/address.h"
#include "wire/tls.h"

namespace replayring {

// Thread-safe.
class TlsMismatch {
 public:
  TlsMismatch(bool tls, TlsFiles files) : tls_(tls), files_(std::move(files)) {}

  // What to change, given gRPC's account of a failed connection. Empty if waiting may help. It may try a handshake of
  // its own with the server, which sends no token and is given up after half a second.
  std::string_view Explain(std::string_view failure, const std::vector<SocketAddress>& server) const;

 private:
  const bool tls_;
  const TlsFiles files_;
  mutable std::atomic<Clock::time_point> next_handshake_ = Clock::time_point::min();
};

}  // namespace replayring
