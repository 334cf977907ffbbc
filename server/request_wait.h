// How the server waits on a remote caller's behalf.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/wait.h"

namespace replayring {

using Notify = std::function<void(const Obstacle&)>;

// A wait that ends when the caller is `gone`. `notify`, if given, hears what it waits for: at first, then of changes
// once a second, and every few seconds regardless.
absl::StatusOr<Wait> RequestWait(double seconds, std::function<bool()> gone, Notify notify);

// For a message with an optional `timeout_seconds`.
template <typename Request>
double TimeoutOf(const Request& request) {
  return request.has_timeout_seconds() ? request.timeout_seconds() : Wait::kEndless;
}

}  // namespace replayring
