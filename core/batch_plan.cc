#include "core/batch_plan.h"

#include <algorithm>

#include "core/schema.h"
#include "core/status.h"

namespace replayring {
namespace {

// How many rows of each slice lie in the episode of its first row.
std::vector<int32_t> RowsInEpisode(const Column& flags, int64_t capacity, int64_t length, const NamedSlices& slices) {
  constexpr size_t kLookahead = 16;
  const size_t count = slices.envs.size();
  std::vector<int32_t> rows(count);
  for (size_t i = 0; i < count; ++i) {
    if (const size_t next = i + kLookahead; next < count) {
      __builtin_prefetch(flags.Row(slices.envs[next], slices.starts[next] % capacity));
    }
    const auto* ring = reinterpret_cast<const uint8_t*>(flags.Row(slices.envs[i], 0));
    int64_t position = slices.starts[i] % capacity;
    // An eligible slice reaches its length or a last row before the write head.
    int32_t taken = 1;
    for (; taken < length && (ring[position] & kStepLast) == 0; ++taken) {
      if (++position == capacity) position = 0;
    }
    rows[i] = taken;
  }
  return rows;
}

}  // namespace

absl::StatusOr<BatchPlan> BatchPlan::Create(const Table& table, const Rings& rings, const Query& query,
                                            const Arrays& out, Allocator allocate) {
  RR_ASSIGN_OR_RETURN(const std::vector<size_t> selected, ResolveQuery(table, query));
  const auto callers_array = [&](const Field& field) {
    const Array* array = out.Find(field.name);
    return array != nullptr && array->contiguous(/*first_axis=*/2) ? array : nullptr;
  };
  const Shape leading = query.leading_shape();
  const Shape per_slice = {query.batch_size()};
  std::vector<ArrayType> types;
  types.reserve(selected.size() + 5);
  for (const size_t index : selected) {
    const Field& field = table.fields[index];
    if (callers_array(field) == nullptr) types.push_back({field.dtype, Prepend(leading, field.shape)});
  }
  types.insert(
      types.end(),
      {{DType::kUInt8, leading}, {DType::kInt64, per_slice}, {DType::kInt64, per_slice}, {DType::kFloat64, per_slice}});
  const bool summarize = !query.time_major && query.length >= kSummarizeFrom;
  types.push_back({DType::kUInt8, {summarize ? query.batch_size() : 0}});
  absl::StatusOr<std::vector<Array>> arrays = AllocateArrays(types, allocate);
  if (!arrays.ok()) return Within(Label(table), arrays.status());
  auto next = std::make_move_iterator(arrays->begin());

  BatchPlan plan;
  plan.batch_.time_major = query.time_major;
  plan.batch_.fields.reserve(selected.size());
  plan.gather_.capacity = table.capacity;
  plan.gather_.length = query.length;
  plan.gather_.copies.reserve(selected.size() + 1);
  for (const size_t index : selected) {
    const Field& field = table.fields[index];
    const Array* own = callers_array(field);
    Array array = own != nullptr ? Array(*own) : *next++;
    plan.AddCopy(rings.field(index), array);
    plan.batch_.fields.Add(field.name, std::move(array));
  }
  for (Array* array :
       {&plan.batch_.flags, &plan.batch_.envs, &plan.batch_.starts, &plan.batch_.probabilities, &plan.summaries_}) {
    *array = *next++;
  }
  plan.gather_.summaries = std::span(plan.summaries_.data<uint8_t>(), plan.summaries_.size());
  std::ranges::fill(plan.gather_.summaries, kNoSummary);
  plan.AddCopy(rings.flags(), plan.batch_.flags);
  return plan;
}

void BatchPlan::AddCopy(const Column& column, const Array& destination) {
  const size_t time_axis = batch_.time_major ? 0 : 1;
  gather_.copies.push_back({.from = column,
                            .out = destination.bytes(),
                            .slice_stride = destination.strides()[1 - time_axis],
                            .step_stride = destination.strides()[time_axis]});
}

void BatchPlan::Gather(const NamedSlices& slices, bool pad, Executor& executor) {
  std::vector<int32_t> valid_rows;
  if (pad) valid_rows = RowsInEpisode(gather_.copies.back().from, gather_.capacity, gather_.length, slices);
  gather_.envs = slices.envs;
  gather_.starts = slices.starts;
  gather_.valid_rows = valid_rows;
  gather_.out_envs = batch_.envs.data<int64_t>();
  gather_.out_starts = batch_.starts.data<int64_t>();
  RunGather(gather_, executor);
}

BatchData BatchPlan::Finish(double probability) && {
  batch_.shorthand = {probability, std::move(summaries_)};
  return std::move(batch_);
}

}  // namespace replayring
