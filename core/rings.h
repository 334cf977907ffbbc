// The memory of a table's steps.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/kernels/plan.h"
#include "core/pages.h"
#include "replayring/table.h"

namespace replayring {

// A column for each field and one for the flags, in one mapping. It knows nothing of which steps are valid.
class Rings {
 public:
  static absl::StatusOr<Rings> Create(const Table& table);
  static int64_t Bytes(const Table& table);

  const Column& field(size_t index) const { return columns_[index]; }
  const Column& flags() const { return columns_.back(); }
  uint8_t& flag(int64_t env, int64_t position) const { return *reinterpret_cast<uint8_t*>(flags().Row(env, position)); }

 private:
  Rings(Buffer memory, std::vector<Column> columns) : memory_(std::move(memory)), columns_(std::move(columns)) {}

  Buffer memory_;
  std::vector<Column> columns_;
};

}  // namespace replayring
