#include "core/table/explain.h"

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"

namespace replayring {

namespace {

bool HasStart(const TableContents& contents, StartRule rule) {
  rule.period = 1;
  return contents.selector(std::nullopt).Count(rule).total > 0;
}

int64_t Queued(const TableState& state, size_t sampler) {
  return static_cast<int64_t>(
      state.contents.selector(sampler).Count(StartRule::Of(state.table.samplers[sampler])).total);
}

// Why a rule finds no start in a table that isn't empty.
std::string DescribeNoStart(const TableContents& contents, const StartRule& rule) {
  StartRule unstacked = rule;
  unstacked.history = 0;
  if (HasStart(contents, unstacked)) {
    return fmt::format("every start has lost some of the {} before it to overwriting", Count(rule.history, "row"));
  }
  if (rule.transitions) {
    return fmt::format("no episode has {} steps yet, and none of 2 or more has ended", rule.length);
  }
  if (rule.boundary == Boundary::kEpisode) {
    return fmt::format(R"(no episode has {} steps yet (the longest has {}); use boundary="pad" or a shorter length)",
                       rule.length, contents.episodes().LongestEpisode());
  }
  return fmt::format("{}no environment has {} steps yet (the fullest has {})",
                     rule.boundary == Boundary::kPad ? "no episode has finished, and " : "", rule.length,
                     contents.episodes().fullest());
}

std::string DescribeShortage(const TableState& state, const Demand& demand) {
  const Table& table = state.table;
  const int64_t steps = state.contents.episodes().steps();
  if (steps < table.min_steps) {
    return fmt::format("{}: has {}, and needs {} more to reach min_steps={}", Label(table), Count(steps, "step"),
                       table.min_steps - steps, table.min_steps);
  }
  const std::string label = demand.sampler ? Label(table, table.samplers[*demand.sampler]) : Label(table);
  if (demand.sampler && demand.from_queue) {
    const int64_t queued = Queued(state, *demand.sampler);
    return fmt::format("{}: has {} queued, {} short of the {} asked for", label, Count(queued, "slice"),
                       demand.least - queued, demand.least);
  }
  if (steps == 0) return label + ": is empty, so nothing is eligible until a writer appends";
  if (HasStart(state.contents, demand.rule)) {
    return fmt::format("{}: nothing is eligible: every start{} has priority 0", label,
                       demand.rule.period > 1 ? " misses the period or" : "");
  }
  return label + ": " + DescribeNoStart(state.contents, demand.rule);
}

}  // namespace

std::string WhyAppendWaits(const TableState& state, const Steps& steps, WaitReason reason) {
  const Table& table = state.table;
  if (reason == WaitReason::kCheckpoint) {
    return Label(table) +
           ": a checkpoint has still to save the steps that this append would overwrite, because the disk is slower "
           "than the writers";
  }
  const std::optional<size_t> full = state.flow.FullQueue(steps);
  if (!full) return Label(table) + ": " + state.flow.limiter().WhyAppendsWait();
  const int64_t queued = Queued(state, *full);
  return fmt::format("{}: the queue is full, with {}", Label(table, table.samplers[*full]),
                     queued > 0 ? Count(queued, "slice") + " that no learner has taken"
                                : "slices that are on their way to a learner, or that a stream has prefetched");
}

std::string WhyDrawWaits(const TableState& state, const Demand& demand) {
  if (!state.flow.IsShort(demand) && state.table.limiter) {
    return Label(state.table) + ": " + state.flow.limiter().WhyDrawsWait();
  }
  const std::optional<size_t> full = state.flow.FullQueue();
  if (!full) return DescribeShortage(state, demand);
  return fmt::format(
      "{}; a writer waits for room in the full queue {}{}", DescribeShortage(state, demand),
      Quote(state.table.samplers[*full].name),
      Queued(state, *full) > 0 ? "" : ", which has only slices that a stream has prefetched or that are on their way");
}

absl::Status DeadlockError(const TableState& state, const Demand& demand, size_t queue) {
  return FailedPrecondition(
      "{}, but every writer waits for room in the full queue {}; ask for less, or give the table a larger capacity",
      DescribeShortage(state, demand), Quote(state.table.samplers[queue].name));
}

}  // namespace replayring
