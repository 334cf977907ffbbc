#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/memory/buffer_pool.h"
#include "core/request/steps.h"
#include "replayring/table.h"

namespace replayring {

// Room for a number of rows in the table's dtypes, which successive calls fill to make one append.
struct StepBuffer {
  static absl::StatusOr<StepBuffer> Create(const Table& table, int64_t capacity, BufferPool& pool);

  int64_t room() const { return flags.shape()[0] - rows; }
  // The rows filled so far. It refers to `envs`, `lengths` and `calls`.
  Steps View(const Table& table) const;
  // A priority for each row that there is room for. They start as NaN.
  double* PrioritiesOf(size_t sampler);
  // Makes room in `envs`, `lengths` and `calls` for one more call of so many runs.
  void ReserveCall(size_t runs);

  std::vector<Array> fields;  // In the table's order.
  Array flags;
  std::vector<int32_t> envs = {};
  std::vector<int32_t> lengths = {};
  // Both stay empty unless the table has a prioritized sampler. Then each sampler has an entry, null until it is used.
  std::vector<std::shared_ptr<std::vector<double>>> priorities = {};
  std::vector<int32_t> calls = {};
  int64_t rows = 0;
};

}  // namespace replayring
