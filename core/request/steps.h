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

}  // namespace replayring
