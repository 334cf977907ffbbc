#include "client/step_buffer.h"

#include "core/schema.h"
#include "core/status.h"

namespace replayring {

absl::StatusOr<StepBuffer> StepBuffer::Create(const Table& table, int64_t capacity, BufferPool& pool) {
  std::vector<ArrayType> types;
  types.reserve(table.fields.size() + 1);
  for (const Field& field : table.fields) types.push_back({field.dtype, Prepend({capacity}, field.shape)});
  types.push_back({DType::kUInt8, {capacity}});
  RR_ASSIGN_OR_RETURN(std::vector<Array> arrays, AllocateArrays(types, pool.allocator()));
  Array flags = std::move(arrays.back());
  arrays.pop_back();
  return StepBuffer{.fields = std::move(arrays), .flags = std::move(flags)};
}

Steps StepBuffer::View(const Table& table) const {
  Steps steps{envs, lengths, flags.Rows(0, rows), {}};
  steps.fields.reserve(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) steps.fields.Add(table.fields[i].name, fields[i].Rows(0, rows));
  return steps;
}

}  // namespace replayring
