// Writer::Step, which is an append and the ends of episodes in one call.
#pragma once

#include <optional>
#include <vector>

#include "client/step_input.h"

namespace replayring {

// Like StepInput::Check. The result has a row for each of `envs`, and then a final row for each that has ended.
absl::StatusOr<StepInput> CheckStepCall(const Table& table, const Arrays& step, const std::vector<int64_t>& envs,
                                        const StepOptions& options, std::optional<int> gpu);

}  // namespace replayring
