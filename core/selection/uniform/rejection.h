#pragma once

#include "core/selection/selector.h"
#include "core/selection/uniform/eligibility.h"

namespace replayring {

// Fills the selection by trying random places in the rings, and keeping those where an eligible start is. There are
// `eligible` of those, which affects only the speed. The result doesn't depend on the number of threads.
void DrawByRejection(const EpisodeIndex& episodes, const Eligibility& eligibility, int64_t eligible, uint64_t seed,
                     Executor& executor, const Selection& selection);

}  // namespace replayring
