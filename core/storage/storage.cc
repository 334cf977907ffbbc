#include "core/storage/storage.h"

#include "core/base/status.h"
#include "core/device/cuda/gpu.h"
#include "core/device/cuda/gpu_kernels.h"
#include "core/storage/dense_column.h"

namespace replayring {

Storage::Storage(const Table& table, std::span<const ColumnFactory> factories, Arena& arena)
    : table_(table), shape_(RingShape::Of(table)), ring_(shape_.rows) {
  for (const Field& field : table.fields) {
    std::unique_ptr<Column> column;
    for (size_t i = 0; column == nullptr; ++i) {
      RR_CHECK(i < factories.size());
      column = factories[i]({field, shape_, GpuIndex(table).has_value(), arena});
    }
    columns_.push_back(std::move(column));
  }
  static const Field kFlags{"", DType::kUInt8};
  columns_.push_back(MakeDenseColumn({kFlags, shape_, /*on_gpu=*/false, arena}));
}

absl::Status Storage::Open(Arena& arena, Executor& executor) {
  kernels_ = MakeCpuKernels(executor);
  if (const std::optional<int> index = GpuIndex(table_)) {
    RR_ASSIGN_OR_RETURN(gpu_, Gpu::Open(*index));
    RR_ASSIGN_OR_RETURN(kernels_, MakeGpuKernels(*gpu_, executor));
  }
  RR_RETURN_IF_ERROR(arena.Map([this](int64_t bytes) { return gpu_->Allocate(bytes); }));
  for (const std::unique_ptr<Column>& column : columns_) {
    views_.push_back(column->view());
    if (gpu_ != nullptr && !views_.back().dense()) return InvalidArgument("a GPU can store only plain fields");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Launch>> Storage::PrepareWrite(std::span<const Array* const> fields,
                                                              int64_t runs) const {
  // A run that wraps around the end of its ring becomes two.
  return Within(table_, kernels_->Prepare({.inputs = fields, .copies = std::ssize(fields), .runs = 2 * runs}));
}

absl::Status Storage::Write(std::span<const Array* const> fields, AppendPlan& plan, Launch& launch,
                            bool& device_failed) {
  std::vector<std::unique_ptr<Column::Room>> rooms;
  plan.copies.clear();
  for (size_t i = 0; i < fields.size(); ++i) {
    absl::StatusOr<std::unique_ptr<Column::Room>> room = columns_[i]->Reserve(plan.runs, fields[i]->bytes());
    if (!room.ok()) return Within(Label(table_, table_.fields[i].name), room.status());
    if (*room != nullptr) rooms.push_back(*std::move(room));
    if (views_[i].dense()) plan.copies.push_back({fields[i]->bytes(), views_[i]});
  }
  absl::Status status = launch.Append(plan);
  device_failed = !status.ok();
  for (const std::unique_ptr<Column::Room>& room : rooms) room->Write();
  return status;
}

// A GPU's rows are copied without a kernel. That would need device memory, and a learner in the same process may have
// taken it all.
absl::StatusOr<Event> Storage::Read(std::span<const AppendPlan::Run> runs, std::span<const Array> blocks) const {
  for (size_t i = 0; i < views_.size(); ++i) {
    const ColumnView& from = views_[i];
    for (const AppendPlan::Run& run : runs) {
      std::byte* const to = blocks[i].bytes() + run.first_row * from.row_bytes;
      if (gpu_ == nullptr || &from == &flags()) {
        from.ReadRows(run.env, run.position, run.rows, to);
      } else {
        RR_RETURN_IF_ERROR(gpu_->Copy(kernels_->stream(), Gpu::Direction::kToHost, to, from.Row(run.env, run.position),
                                      run.rows * from.row_bytes));
      }
    }
  }
  return gpu_ != nullptr ? gpu_->Record(kernels_->stream()) : Event();
}

}  // namespace replayring
