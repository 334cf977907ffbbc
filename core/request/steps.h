// The steps of one append, as every transport hands them to a table.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/array.h"
#include "replayring/table.h"

namespace replayring {

// N rows, in runs: the first lengths[0] rows are the next steps of envs[0], and so on. An environment may have
// several runs, so any number of calls can travel as one append.
struct Steps {
  std::span<const int32_t> envs;
  std::span<const int32_t> lengths;
  Array flags;    // uint8 [N], of kStepLast and kStepTerminal.
  Arrays fields;  // Contiguous [N, ...], with the table's dtypes.

  Arrays priorities = {};  // float64 [N], by the name of a prioritized sampler. NaN stands for none.
  // How many runs each of the writer's calls made. None means that there was one call.
  std::span<const int32_t> calls = {};

  int64_t rows() const { return flags.shape()[0]; }
};

// The memory of some steps, in the table's order of fields and samplers.
struct MatchedSteps {
  std::vector<const Array*> fields;
  std::vector<const std::byte*> priorities;  // Null where there are none.
};

// The first checks everything but the ownership of the environments, and the second only what needs no table.
absl::StatusOr<MatchedSteps> CheckSteps(const Table& table, const Steps& steps);
absl::Status CheckRunsAndFlags(const Steps& steps);

// Adds up the runs of each environment, in time that doesn't depend on how many environments the table has.
class RowCounter {
 public:
  explicit RowCounter(int64_t num_envs) : rows_(num_envs) {}

  // Whether test(env, its rows so far) holds after any run.
  template <typename Test>
  bool Any(const Steps& steps, Test test) {
    bool found = false;
    for (size_t run = 0; run < steps.envs.size() && !found; ++run) {
      found = test(steps.envs[run], rows_[steps.envs[run]] += steps.lengths[run]);
    }
    for (const int32_t env : steps.envs) rows_[env] = 0;
    return found;
  }

  // Calls visit(run, the rows of its environment from that run on) for each run in turn.
  template <typename Visit>
  void ForEachRun(const Steps& steps, Visit visit) {
    for (size_t run = 0; run < steps.envs.size(); ++run) rows_[steps.envs[run]] += steps.lengths[run];
    for (size_t run = 0; run < steps.envs.size(); ++run) {
      int64_t& rest = rows_[steps.envs[run]];
      visit(run, std::exchange(rest, rest - steps.lengths[run]));
    }
  }

 private:
  std::vector<int64_t> rows_;  // All zeros between uses.
};

}  // namespace replayring
