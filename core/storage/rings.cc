#include "core/storage/rings.h"

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/device/cuda/gpu.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// An odd number of cache lines, or rings that advance in lockstep would all write to the same cache sets.
int64_t EnvStride(int64_t capacity, int64_t row_bytes) {
  return (DivideUp(SizeProduct(capacity, row_bytes), kCacheLine) | 1) * kCacheLine;
}

int64_t ColumnBytes(const Table& table, int64_t row_bytes) {
  return SizeProduct(table.num_envs, EnvStride(table.capacity, row_bytes));
}

int64_t FieldBytes(const Table& table) {
  int64_t bytes = 0;
  for (const Field& field : table.fields) bytes = SizeSum(bytes, ColumnBytes(table, RowBytes(field)));
  return bytes;
}

}  // namespace

int64_t Rings::HostBytes(const Table& table) {
  return SizeSum(GpuIndex(table) ? 0 : FieldBytes(table), ColumnBytes(table, sizeof(StepFlag)));
}

absl::StatusOr<Rings> Rings::Create(const Table& table) {
  Rings rings;
  if (const std::optional<int> index = GpuIndex(table)) {
    RR_ASSIGN_OR_RETURN(rings.gpu_, Gpu::Open(*index));
    RR_ASSIGN_OR_RETURN(rings.on_gpu_, rings.gpu_->Allocate(FieldBytes(table)));
  }
  const int64_t bytes = HostBytes(table);
  RR_ASSIGN_OR_RETURN(rings.on_host_, MapPages(bytes, /*huge=*/bytes >= kHugePage));
  std::byte* next = rings.gpu_ != nullptr ? rings.on_gpu_.get() : rings.on_host_.get();
  const auto add_column = [&](int64_t row_bytes) {
    rings.columns_.push_back({next, EnvStride(table.capacity, row_bytes), row_bytes});
    next += ColumnBytes(table, row_bytes);
  };
  for (const Field& field : table.fields) add_column(RowBytes(field));
  if (rings.gpu_ != nullptr) next = rings.on_host_.get();
  add_column(sizeof(StepFlag));
  return rings;
}

}  // namespace replayring
