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

// An append has N rows, in runs: the first lengths[0] rows are the next steps of envs[0], and so on. An environment may
// have several runs, so any number of calls can travel as one append.
struct Steps {
  std::span<const int32_t> envs;
  std::span<const int32_t> lengths;
  Array flags;    // The array is uint8 [N], with the bits kStepLast and kStepTerminal.
  Arrays fields;  // The arrays are contiguous [N, ...], with the table's dtypes.

  // Each array is float64 [N], and is named after a prioritized sampler. NaN means that the row has no priority.
  Arrays priorities = {};
  // This says how many runs each of the writer's calls made. It is empty if there was one call.
  std::span<const int32_t> calls = {};

  int64_t rows() const { return flags.shape()[0]; }
};

// Points to the arrays of some steps, in the table's order of fields and samplers.
struct MatchedSteps {
  std::vector<const Array*> fields;
  std::vector<const std::byte*> priorities;  // A pointer is null if the steps have no priorities for its sampler.
};

// Checks everything except that the writer has leased the environments.
absl::StatusOr<MatchedSteps> CheckSteps(const Table& table, const Steps& steps);
// Makes only those checks of CheckSteps that need no table.
absl::Status CheckRunsAndFlags(const Steps& steps);

}  // namespace replayring
