#include "core/rings.h"

#include "core/schema.h"
#include "core/sizes.h"
#include "core/status.h"

namespace replayring {
namespace {

// An odd number of cache lines, or rings that advance in lockstep would all write to the same cache sets.
int64_t EnvStride(int64_t capacity, int64_t row_bytes) {
  return (DivideUp(SizeProduct(capacity, row_bytes), kCacheLine) | 1) * kCacheLine;
}

std::vector<int64_t> ColumnRowBytes(const Table& table) {
  std::vector<int64_t> sizes;
  sizes.reserve(table.fields.size() + 1);
  for (const Field& field : table.fields) sizes.push_back(RowBytes(field));
  sizes.push_back(sizeof(StepFlag));
  return sizes;
}

}  // namespace

int64_t Rings::Bytes(const Table& table) {
  int64_t bytes = 0;
  for (const int64_t row_bytes : ColumnRowBytes(table)) {
    bytes = SizeSum(bytes, SizeProduct(table.num_envs, EnvStride(table.capacity, row_bytes)));
  }
  return bytes;
}

absl::StatusOr<Rings> Rings::Create(const Table& table) {
  const int64_t bytes = Bytes(table);
  RR_ASSIGN_OR_RETURN(Buffer memory, MapPages(bytes, /*huge=*/bytes >= kHugePage));
  std::vector<Column> columns;
  std::byte* next = memory.get();
  for (const int64_t row_bytes : ColumnRowBytes(table)) {
    columns.push_back({next, EnvStride(table.capacity, row_bytes), row_bytes});
    next += table.num_envs * columns.back().env_stride;
  }
  return Rings(std::move(memory), std::move(columns));
}

}  // namespace replayring
