#include "core/batch/batch_plan.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// How many rows of each slice lie in the episode of its first row.
std::vector<int32_t> RowsInEpisode(const ColumnView& flags, int64_t capacity, int64_t length,
                                   const NamedSlices& slices) {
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

const Array* CallersArray(const BatchPlan::Source& source, const Arrays& out, const std::string& field) {
  const Array* array = out.Find(field);
  return array != nullptr && !array->gpu() && source.storage.gpu() == nullptr && array->contiguous(/*first_axis=*/2)
             ? array
             : nullptr;
}

constexpr size_t kMetadataArrays = 7;

// What a batch needs memory for, in the order in which BatchPlan::LayOut takes it: the metadata, and then the fields.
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
  for (const size_t index : resolved.rewards) {
    const Field& reward = source.table.fields[index];
    types.push_back(
        {reward.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32, Prepend({batch_size}, reward.shape)});
  }
  for (const ResolvedQuery::Selected& selected : resolved.fields) {
    const Field& field = source.table.fields[selected.index];
    const ArrayType type{field.dtype, resolved.ShapeOf(source.table, selected, batch_size)};
    if (!resolved.Sums(selected.index) && CallersArray(source, out, field.name) == nullptr) types.push_back(type);
    if (rule.transitions) types.push_back(type);
  }
  return types;
}

}  // namespace

absl::StatusOr<BatchPlan> BatchPlan::Create(const Source& source, int64_t batch_size, const Arrays& out,
                                            Allocator allocate, GpuAllocator allocate_on_gpu) {
  for (const size_t index : source.resolved.rewards) {
    if (source.storage.field(index).dense()) continue;
    return InvalidArgument("{}: only a plain field can be a reward",
                           Label(source.table, source.table.fields[index].name));
  }
  BatchPlan plan;
  const absl::Status status = plan.Allocate(source, batch_size, out, allocate, allocate_on_gpu);
  if (!status.ok()) return Within(Label(source.table), status);
  const StartRule& rule = source.resolved.rule;
  const int64_t gathers = rule.transitions ? 2 : 1;
  const Kernels::Needs needs{
      .output = plan.batch_.on_gpu.get(),
      .copies = gathers * std::ssize(source.resolved.fields) + std::ssize(source.resolved.rewards) + 1,
      .runs = gathers * batch_size,
      .stacked_rows = source.query.stack.empty() ? 0 : gathers * batch_size * plan.plan_.now.length};
  RR_ASSIGN_OR_RETURN(plan.launch_, Within(source.table, source.storage.kernels().Prepare(needs)));
  return plan;
}

void BatchPlan::Shrink(const Source& source, int64_t batch_size) {
  BatchPlan smaller;
  RR_CHECK(smaller
               .Allocate(
                   source, batch_size, {}, [&](int64_t /*bytes*/) { return memory_; },
                   [&](Gpu& /*gpu*/, int64_t /*bytes*/) { return batch_.on_gpu; })
               .ok());
  smaller.launch_ = std::move(launch_);
  *this = std::move(smaller);
}

absl::Status BatchPlan::Allocate(const Source& source, int64_t batch_size, const Arrays& out, Allocator allocate,
                                 GpuAllocator allocate_on_gpu) {
  std::vector<ArrayType> types = ListArrays(source, batch_size, out);
  std::vector<Array> on_gpu;
  if (Gpu* const gpu = source.storage.gpu()) {
    RR_ASSIGN_OR_RETURN(on_gpu, AllocateGpuArrays(std::span(types).subspan(kMetadataArrays), *gpu, allocate_on_gpu));
    batch_.on_gpu = GpuBlock::Of(on_gpu.front())->shared_from_this();
    types.resize(kMetadataArrays);
  }
  const auto remember = [&](int64_t bytes) -> absl::StatusOr<Buffer> {
    RR_ASSIGN_OR_RETURN(memory_, allocate(bytes));
    return memory_;
  };
  RR_ASSIGN_OR_RETURN(std::vector<Array> arrays, AllocateArrays(types, remember));
  std::ranges::move(on_gpu, std::back_inserter(arrays));
  LayOut(source, out, std::move(arrays));
  return absl::OkStatus();
}

void BatchPlan::LayOut(const Source& source, const Arrays& out, std::vector<Array> arrays) {
  const ResolvedQuery& resolved = source.resolved;
  const StartRule& rule = resolved.rule;
  auto next = std::make_move_iterator(arrays.begin());

  BatchData& batch = batch_;
  GatherPlan& now = plan_.now;
  rule_ = rule;
  batch.length = rule.length;
  batch.time_major = resolved.time_major;
  for (Array* array :
       {&batch.flags, &batch.envs, &batch.starts, &batch.probabilities, &batch.rows, &batch.discounts, &summaries_}) {
    *array = *next++;
  }
  now = {.capacity = source.storage.shape().rows,
         .length = rule.transitions ? 1 : rule.length,
         .flags = source.storage.flags(),
         .time_major = resolved.time_major};
  plan_.next = now;
  now.summaries = std::span(summaries_.data<uint8_t>(), summaries_.size());
  std::ranges::fill(now.summaries, kNoSummary);
  now.copies.reserve(resolved.fields.size() + 1);
  batch.fields.reserve(resolved.fields.size() + 1);
  Arrays returns;
  for (const size_t index : resolved.rewards) {
    const Field& reward = source.table.fields[index];
    Array sums = *next++;
    plan_.rewards.push_back({source.storage.field(index), reward.dtype, sums.bytes()});
    returns.Add(reward.name, std::move(sums));
  }

  for (const ResolvedQuery::Selected& selected : resolved.fields) {
    const std::string& name = source.table.fields[selected.index].name;
    const ColumnView& column = source.storage.field(selected.index);
    if (resolved.Sums(selected.index)) {
      batch.fields.Add(name, returns.at(name));
    } else {
      const Array* own = CallersArray(source, out, name);
      Array array = own != nullptr ? Array(*own) : *next++;
      AddCopy(now, column, selected, array);
      batch.fields.Add(name, std::move(array));
    }
    if (!rule.transitions) continue;
    Array array = *next++;
    AddCopy(plan_.next, column, selected, array);
    batch.next.Add(name, std::move(array));
  }
  if (!source.query.transitions) {
    AddCopy(now, source.storage.flags(), {}, batch.flags);
    return;
  }
  for (const auto& [name, sums] : returns) {
    if (batch.fields.Find(name) == nullptr) batch.fields.Add(name, sums);
  }
  plan_.n_step = rule.length - 1;
  plan_.gamma = source.query.transitions->gamma;
  plan_.out_discounts = batch.discounts.data<float>();
  plan_.out_rows = batch.rows.data<int32_t>();
}

void BatchPlan::AddCopy(GatherPlan& gather, const ColumnView& column, const ResolvedQuery::Selected& selected,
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

absl::Status BatchPlan::Gather(const NamedSlices& slices) {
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
    plan_.out_met_final_reward = &batch_.met_final_reward;
    return launch_->Transitions(plan_);
  }
  std::vector<int32_t> valid_rows;
  if (rule_.boundary == Boundary::kPad) valid_rows = RowsInEpisode(now.flags, now.capacity, now.length, slices);
  std::ranges::copy(valid_rows, batch_.rows.data<int32_t>());
  now.valid_rows = valid_rows;
  return launch_->Gather(now);
}

BatchData BatchPlan::Finish(double probability) && {
  batch_.shorthand = {probability, std::move(summaries_)};
  return std::move(batch_);
}

}  // namespace replayring
