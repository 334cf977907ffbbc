#pragma once

#include <cstdint>
#include <optional>

#include "core/request/query.h"

namespace replayring {

// What a draw needs of a table.
struct Demand {
  // The query is a draw, and not a read.
  static Demand Of(const Query& query, const ResolvedQuery& resolved) {
    const auto& draw = std::get<DrawRequest>(query.slices);
    return {resolved.rule,       resolved.sampler, resolved.from_queue ? draw.least() : 1,
            resolved.from_queue, query.client_id,  !draw.unpaced,
            draw.prefetch};
  }

  StartRule rule;
  std::optional<size_t> sampler;  // None for a uniform draw.
  int64_t least = 1;              // Slices. With 0 it is a poll of a queue, which never waits.
  bool from_queue = false;
  uint64_t client_id = 0;
  bool paced = true;      // Whether the limiter holds and counts it.
  bool prefetch = false;  // See DrawRequest.

  // How many steps the limiter charges for one slice.
  int64_t steps() const { return rule.transitions ? 1 : rule.length; }
  bool SameStartsAs(const Demand& other) const { return sampler == other.sampler && rule == other.rule; }
};

}  // namespace replayring
