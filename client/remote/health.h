#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace replayring {

// Asks gRPC's standard health service, once, whether a replayring server is serving at `address`.
absl::Status CheckHealth(std::string_view address, double timeout_seconds);

}  // namespace replayring
