#pragma once

#include "absl/status/statusor.h"
#include "core/base/wait.h"
#include "core/batch/delivery.h"

namespace replayring {

// A delivery that another process keeps for this client. That server takes it back if it loses touch with the client.
class RemoteDelivery : public Delivery {
 public:
  // Whether the server still keeps it. This only has to ask, and wait, if the server has not been heard from lately.
  virtual absl::StatusOr<bool> IsStillHeld(Wait& wait) = 0;
};

}  // namespace replayring
