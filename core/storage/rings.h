// The memory of a table's steps.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/device/plan.h"
#include "core/os/pages.h"
#include "replayring/table.h"

namespace replayring {

class Gpu;

// A column for each field, on the table's device, and one for the flags, which is always on the host. It knows nothing
// of which steps are valid.
class Rings {
 public:
  static absl::StatusOr<Rings> Create(const Table& table);
  static int64_t HostBytes(const Table& table);

  // Null for a table on the CPU.
  Gpu* gpu() const { return gpu_; }
  const ColumnView& field(size_t index) const { return columns_[index]; }
  const ColumnView& flags() const { return columns_.back(); }
  uint8_t& flag(int64_t env, int64_t position) const { return *reinterpret_cast<uint8_t*>(flags().Row(env, position)); }

 private:
  Rings() = default;

  Gpu* gpu_ = nullptr;
  Buffer on_host_;
  Buffer on_gpu_;
  std::vector<ColumnView> columns_;
};

}  // namespace replayring
