#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/service.h"
#include "wire/address.h"
#include "wire/tls.h"

namespace replayring {

// Serves the database on a TCP port, with gRPC's health service, and with reflection unless there are tokens.
// Destroying it cancels all calls.
class GrpcEndpoint {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcEndpoint>> Start(const Service& service, const HostPort& address,
                                                             const TlsFiles& tls);

  virtual ~GrpcEndpoint() = default;
  virtual int port() const = 0;
};

}  // namespace replayring
