#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/grpc_runtime.h"
#include "server/service.h"

namespace replayring {

// Serves the database on a TCP port, with gRPC's health and reflection services. Destroying it cancels all calls.
class GrpcEndpoint {
 public:
  static absl::StatusOr<std::unique_ptr<GrpcEndpoint>> Start(Service service, const HostPort& address);

  virtual ~GrpcEndpoint() = default;
  virtual int port() const = 0;
};

}  // namespace replayring
