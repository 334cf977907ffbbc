// The steps of one append, as every transport hands them to a table.
#pragma once

#include <cstdint>
#include <span>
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

  int64_t rows() const { return flags.shape()[0]; }
};

// Checks everything but the ownership of the environments. Returns each field's array, in the table's order.
absl::StatusOr<std::vector<const Array*>> CheckSteps(const Table& table, const Steps& steps);

}  // namespace replayring
