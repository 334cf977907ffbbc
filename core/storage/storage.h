#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/base/divider.h"
#include "core/device/cuda/blocks.h"
#include "core/device/kernels.h"
#include "core/storage/column.h"

namespace replayring {

// The rows of a table: a column for each field, on the table's device, and one for the flags, which is always on the
// host. It doesn't know which rows are valid, and has the same rules for threads as a Column.
class Storage {
 public:
  // Each field goes to the first of `factories` that takes it.
  Storage(const Table& table, std::span<const ColumnFactory> factories, Arena& arena);
  // Maps the arena, with all that the table's other parts have reserved there, and opens the device.
  absl::Status Open(Arena& arena, Executor& executor);

  const RingShape& shape() const { return shape_; }
  // Divides a step number into laps and a position.
  const Divider& ring() const { return ring_; }
  // Null for a table on the CPU.
  Gpu* gpu() const { return gpu_; }
  Kernels& kernels() const { return *kernels_; }
  const ColumnView& field(size_t index) const { return views_[index]; }
  const ColumnView& flags() const { return views_.back(); }
  uint8_t* flags_of(int64_t env) const { return reinterpret_cast<uint8_t*>(flags().Row(env, 0)); }

  // The first half of a write, which may wait for the device. `fields` are contiguous, and outlive the result.
  absl::StatusOr<std::unique_ptr<Launch>> PrepareWrite(std::span<const Array* const> fields, int64_t runs) const;
  // Reserves room in every column, and then copies the fields to the plan's runs. If that fails or throws, no row has
  // changed, unless `device_failed` is set.
  absl::Status Write(std::span<const Array* const> fields, AppendPlan& plan, Launch& launch, bool& device_failed);

  // Copies the runs out, to `first_row` of one block of host memory for each field and a last one for the flags. From a
  // GPU, the blocks are pinned, and are complete only after the event.
  absl::StatusOr<Event> Read(std::span<const AppendPlan::Run> runs, std::span<const Array> blocks) const;

 private:
  const Table& table_;
  const RingShape shape_;
  const Divider ring_;
  std::vector<std::unique_ptr<Column>> columns_;  // The flags come last.
  std::vector<ColumnView> views_;
  Gpu* gpu_ = nullptr;
  std::unique_ptr<Kernels> kernels_;
};

}  // namespace replayring
