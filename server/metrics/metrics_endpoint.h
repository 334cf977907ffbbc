#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "server/service.h"
#include "wire/address.h"

namespace replayring {

// Serves /metrics over HTTP until it is destroyed. If the server has tokens, one is the password of basic
// authentication.
class MetricsEndpoint {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const Service& service, const HostPort& address);

  virtual ~MetricsEndpoint() = default;

  // With the port that was really bound.
  virtual const HostPort& address() const = 0;
};

}  // namespace replayring
