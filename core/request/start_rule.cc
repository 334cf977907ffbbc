#include "core/request/start_rule.h"

#include <algorithm>

#include "core/request/sampler_kinds.h"

namespace replayring {

StartRule StartRule::Of(const Sampler& sampler) { return TraitsOf(sampler).starts; }

int64_t StartRule::MostStarts(int64_t capacity) const {
  if (boundary == Boundary::kPad) return capacity;  // Every episode may have a single row.
  return (capacity - length) / (boundary == Boundary::kCross ? period : std::min(period, length)) + 1;
}

}  // namespace replayring
