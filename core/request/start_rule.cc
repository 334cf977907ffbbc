#include "core/request/start_rule.h"

#include <algorithm>

namespace replayring {

StartRule StartRule::Of(const Sampler& sampler) {
  if (const auto* queue = std::get_if<Queue>(&sampler.kind)) {
    return {queue->length, queue->boundary, queue->period, queue->history};
  }
  const auto& prioritized = std::get<Prioritized>(sampler.kind);
  StartRule rule = prioritized.n_step ? ForTransitions(*prioritized.n_step)
                                      : StartRule{prioritized.length.value_or(1), prioritized.boundary};
  rule.period = prioritized.period;
  rule.history = prioritized.history;
  return rule;
}

int64_t StartRule::MostStarts(int64_t capacity) const {
  if (boundary == Boundary::kPad) return capacity;  // Every episode may have a single row.
  return (capacity - length) / (boundary == Boundary::kCross ? period : std::min(period, length)) + 1;
}

}  // namespace replayring
