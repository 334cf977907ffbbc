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

const Array* CallersArray(const Arrays& out, const std::string& field) {
  const Array* array = out.Find(field);
  return array != nullptr && array->contiguous(/*first_axis=*/2) ? array : nullptr;
}

// What a batch needs memory for, in the order in which BatchPlan::Create takes it.
std::vector<ArrayType> ListArrays(const BatchPlan::Source& source, int64_t batch_size, const Arrays& out) {
  const ResolvedQuery& resolved = source.resolved;
  const StartRule& rule = resolved.rule;
  const auto per_slice = [&](bool wanted) { return Shape{wanted ? batch_size : 0}; };
  std::vector<ArrayType> types = {
      {DType::kUInt8, rule.transitions ? Shape{batch_size, 0} : resolved.LeadingShape(batch_size)},
      {DType::kInt64, per_slice(true)},
      {DType::kInt64, per_slice(true)},
      {DType::kFloat64, per_slice(true)},
      {DType::kInt32, per_slice(rule.boundary == Boundary::kPad)},
      {DType::kFloat32, per_slice(rule.transitions)},
      {DType::kUInt8, per_slice(!resolved.time_major && !rule.transitions && rule.length >= kSummarizeFrom)}};
  if (resolved.reward) {
    const Field& reward = source.table.fields[*resolved.reward];
    types.push_back(
        {reward.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32, Prepend({batch_size}, reward.shape)});
  }
  for (const ResolvedQuery::Selected& selected : resolved.fields) {
    const Field& field = source.table.fields[selected.index];
    const ArrayType type{field.dtype, resolved.ShapeOf(source.table, selected, batch_size)};
    if (selected.index != resolved.reward && CallersArray(out, field.name) == nullptr) types.push_back(type);
    if (rule.transitions) types.push_back(type);
  }
  return types;
}

}  // namespace

absl::StatusOr<BatchPlan> BatchPlan::Create(const Source& source, int64_t batch_size, const Arrays& out,
                                            Allocator allocate) {
  const ResolvedQuery& resolved = source.resolved;
  const StartRule& rule = resolved.rule;
  BatchPlan plan;
  RR_ASSIGN_OR_RETURN(std::vector<Array> arrays,
                      AllocateArrays(ListArrays(source, batch_size, out), [&](int64_t bytes) {
                        absl::StatusOr<Buffer> memory = allocate(bytes);
                        if (!memory.ok()) return absl::StatusOr<Buffer>(Within(Label(source.table), memory.status()));
                        plan.memory_ = *memory;
                        return memory;
                      }));
  auto next = std::make_move_iterator(arrays.begin());

  BatchData& batch = plan.batch_;
  GatherPlan& now = plan.plan_.now;
  plan.rule_ = rule;
  batch.length = rule.length;
  batch.time_major = resolved.time_major;
  for (Array* array : {&batch.flags, &batch.envs, &batch.starts, &batch.probabilities, &batch.rows, &batch.discounts,
                       &plan.summaries_}) {
    *array = *next++;
  }
  now = {
      .capacity = source.table.capacity, .length = rule.transitions ? 1 : rule.length, .flags = source.rings.flags()};
  plan.plan_.next = now;
  now.summaries = std::span(plan.summaries_.data<uint8_t>(), plan.summaries_.size());
  std::ranges::fill(now.summaries, kNoSummary);
  now.copies.reserve(resolved.fields.size() + 1);
  batch.fields.reserve(resolved.fields.size() + 1);
  const Array returns = resolved.reward ? *next++ : Array();

  for (const ResolvedQuery::Selected& selected : resolved.fields) {
    const std::string& name = source.table.fields[selected.index].name;
    const Column& column = source.rings.field(selected.index);
    if (selected.index == resolved.reward) {
      batch.fields.Add(name, returns);
    } else {
      const Array* own = CallersArray(out, name);
      Array array = own != nullptr ? Array(*own) : *next++;
      plan.AddCopy(now, column, selected, array);
      batch.fields.Add(name, std::move(array));
    }
    if (!rule.transitions) continue;
    Array array = *next++;
    plan.AddCopy(plan.plan_.next, column, selected, array);
    batch.next.Add(name, std::move(array));
  }
  if (!resolved.reward || !source.query.transitions) {
    plan.AddCopy(now, source.rings.flags(), {}, batch.flags);
    return plan;
  }
  const Field& reward = source.table.fields[*resolved.reward];
  if (batch.fields.Find(reward.name) == nullptr) batch.fields.Add(reward.name, returns);
  plan.plan_.n_step = rule.length - 1;
  plan.plan_.gamma = source.query.transitions->gamma;
  plan.plan_.reward = source.rings.field(*resolved.reward);
  plan.plan_.reward_dtype = reward.dtype;
  plan.plan_.out_returns = returns.bytes();
  plan.plan_.out_discounts = batch.discounts.data<float>();
  plan.plan_.out_rows = batch.rows.data<int32_t>();
  return plan;
}

void BatchPlan::AddCopy(GatherPlan& gather, const Column& column, const ResolvedQuery::Selected& selected,
                        const Array& destination) const {
  const size_t slice_axis = batch_.time_major ? 1 : 0;
  const GatherPlan::Copy copy{.from = column,
                              .out = destination.bytes(),
                              .slice_stride = destination.strides()[slice_axis],
                              .step_stride = rule_.transitions ? 0 : destination.strides()[1 - slice_axis]};
  if (selected.frames > 0) {
    gather.stacks.push_back({copy, selected.frames, selected.pad == StackPad::kRepeat});
  } else {
    gather.copies.push_back(copy);
  }
}

void BatchPlan::Gather(const NamedSlices& slices, Executor& executor) {
  GatherPlan& now = plan_.now;
  now.envs = slices.envs;
  now.starts = slices.starts;
  now.out_envs = batch_.envs.data<int64_t>();
  now.out_starts = batch_.starts.data<int64_t>();
  if (rule_.transitions) {
    std::vector<int64_t> next_starts(slices.starts.size());
    plan_.next.envs = slices.envs;
    plan_.next.starts = next_starts;
    plan_.next_starts = next_starts.data();
    RunTransitions(plan_, executor);
    return;
  }
  std::vector<int32_t> valid_rows;
  if (rule_.boundary == Boundary::kPad) valid_rows = RowsInEpisode(now.flags, now.capacity, now.length, slices);
  std::ranges::copy(valid_rows, batch_.rows.data<int32_t>());
  now.valid_rows = valid_rows;
  RunGather(now, executor);
}

BatchData BatchPlan::Finish(double probability) && {
  batch_.shorthand = {probability, std::move(summaries_)};
  return std::move(batch_);
}

}  // namespace replayring
