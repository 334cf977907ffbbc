#include "client/step_buffer.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/status.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {

absl::StatusOr<StepBuffer> StepBuffer::Create(const Table& table, int64_t capacity, BufferPool& pool) {
  std::vector<ArrayType> types;
  types.reserve(table.fields.size() + 1);
  for (const Field& field : table.fields) types.push_back({field.dtype, Prepend({capacity}, field.shape)});
  types.push_back({DType::kUInt8, {capacity}});
  RR_ASSIGN_OR_RETURN(std::vector<Array> arrays, AllocateArrays(types, pool.allocator()));
  Array flags = std::move(arrays.back());
  arrays.pop_back();
  StepBuffer buffer{.fields = std::move(arrays), .flags = std::move(flags)};
  if (std::ranges::any_of(table.samplers, IsPrioritized)) buffer.priorities.resize(table.samplers.size());
  return buffer;
}

double* StepBuffer::PrioritiesOf(size_t sampler) {
  if (priorities[sampler] == nullptr) priorities[sampler] = std::make_shared<std::vector<double>>(flags.size(), NAN);
  return priorities[sampler]->data();
}

void StepBuffer::ReserveCall(size_t runs) {
  const auto reserve = [](std::vector<int32_t>& list, size_t more) { list.reserve(std::bit_ceil(list.size() + more)); };
  reserve(envs, runs);
  reserve(lengths, runs);
  if (!priorities.empty()) reserve(calls, 1);
}

Steps StepBuffer::View(const Table& table) const {
  Steps steps{envs, lengths, flags.Rows(0, rows), {}, {}, calls};
  for (size_t i = 0; i < priorities.size(); ++i) {
    if (priorities[i] != nullptr)
      steps.priorities.Add(table.samplers[i].name,
                           Array(priorities[i]->data(), DType::kFloat64, {rows}, {}, priorities[i]));
  }
  steps.fields.reserve(fields.size());
  for (size_t i = 0; i < fields.size(); ++i) steps.fields.Add(table.fields[i].name, fields[i].Rows(0, rows));
  return steps;
}

}  // namespace replayring
