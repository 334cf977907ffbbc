#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "proto/grpc_runtime.h"
#include "server/service.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace replayring {

// Serves /metrics over HTTP until it is destroyed. If the server has tokens, one is the password of basic
// authentication.
class MetricsEndpoint {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const Service& service, const HostPort& address);

  MetricsEndpoint(const Service& service, const HostPort& address);
  MetricsEndpoint(const MetricsEndpoint&) = delete;
  MetricsEndpoint& operator=(const MetricsEndpoint&) = delete;
  ~MetricsEndpoint();

  // With the port that was really bound.
  const HostPort& address() const { return address_; }

 private:
  const std::shared_ptr<prometheus::Collectable> collector_;
  const std::unique_ptr<prometheus::Exposer> exposer_;
  const HostPort address_;
};

}  // namespace replayring
