// What keeps strangers out of a server.
#pragma once

#include <cstdint>
#include <string>

namespace replayring {

// Every role may list and describe tables, and read the metrics. All but the monitor may fetch weights.
enum class Role : uint8_t {
  kActor,    // Writes steps.
  kLearner,  // Samples, reads, writes back and publishes.
  kAdmin,    // Does all that, creates, clears and deletes tables, and takes checkpoints.
  kMonitor,  // Sees no steps and no weights.
};

// A secret may be listed with several roles.
struct Token {
  Role role;
  std::string secret;
};

}  // namespace replayring
