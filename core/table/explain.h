// The messages that say why a call waits.
#pragma once

#include <string>

#include "core/table/table_state.h"

namespace replayring {

std::string WhyAppendWaits(const TableState& state, const Steps& steps, WaitReason reason);
std::string WhyDrawWaits(const TableState& state, const Demand& demand);
// The error for a draw that waits for writers, all of which wait for the queue.
absl::Status DeadlockError(const TableState& state, const Demand& demand, size_t queue);

}  // namespace replayring
