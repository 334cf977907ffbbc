#pragma once

#include <cstdint>
#include <optional>

#include "core/request/start_rule.h"

namespace replayring {

// What a draw needs of a table.
struct Demand {
  StartRule rule;
  std::optional<size_t> sampler;  // None for a uniform draw.
  int64_t least = 1;              // Slices. With 0 it is a poll of a queue, which never waits.
  bool from_queue = false;
  uint64_t client_id = 0;
  bool paced = true;      // Whether the limiter holds and counts it.
  bool prefetch = false;  // See DrawRequest.

  // How many steps each slice counts as.
  int64_t steps() const { return rule.transitions ? 1 : rule.length; }
  bool SameStartsAs(const Demand& other) const { return sampler == other.sampler && rule == other.rule; }
};

}  // namespace replayring
