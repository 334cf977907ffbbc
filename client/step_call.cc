#include "client/step_call.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/request/schema.h"

namespace replayring {

absl::StatusOr<StepInput> CheckStepCall(const Table& table, const Arrays& step, const std::vector<int64_t>& envs,
                                        const StepOptions& options, std::optional<int> gpu) {
  const int64_t count = std::ssize(envs);
  std::vector<uint8_t> terminated(count);
  std::vector<uint8_t> ended(count);
  RR_RETURN_IF_ERROR(ReadFlag(table, "terminated", options.terminated, terminated));
  RR_RETURN_IF_ERROR(ReadFlag(table, "truncated", options.truncated, ended));
  RR_ASSIGN_OR_RETURN(StepInput acted, StepInput::Check(table,
                                                        {WriteCall::Kind::kAppend, step, /*is_last=*/false,
                                                         /*is_terminal=*/false, envs, options.mask, options.priority},
                                                        gpu));
  std::vector<uint8_t> unmasked(count);
  RR_RETURN_IF_ERROR(ReadFlag(table, "mask", options.mask ? Flag(*options.mask) : Flag(true), unmasked));
  for (int64_t i = 0; i < count; ++i) ended[i] = (ended[i] | terminated[i]) & unmasked[i];

  if (!options.final) {
    const auto first = std::ranges::find(ended, 1);
    if (first == ended.end()) return acted;
    return InvalidArgument(
        R"({}: the episode of environment {} has ended, so the call needs its final observation, as in final={{"obs": next_obs}})",
        Label(table), envs[first - ended.begin()]);
  }
  // It is checked at every step, so that a mistake shows at the first one and not only when an episode ends.
  const absl::StatusOr<StepInput> finals = StepInput::Check(table,
                                                            {WriteCall::Kind::kEndEpisode,
                                                             *options.final,
                                                             /*is_last=*/true,
                                                             Array(terminated.data(), DType::kBool, {count}),
                                                             envs,
                                                             Array(ended.data(), DType::kBool, {count}),
                                                             {}},
                                                            gpu);
  if (!finals.ok()) return Within("in `final`", finals.status());
  if (finals->rows() == 0) return acted;
  return StepInput::Join(acted, *finals);
}

}  // namespace replayring
