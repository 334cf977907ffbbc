#include "core/batch/batch_plan.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// Counts how many rows of each slice lie in the episode of its first row.
void CountRowsInEpisode(const ColumnView& flags, int64_t capacity, int64_t length, const NamedSlices& slices,
                        std::span<int32_t> rows) {
  constexpr size_t kLookahead = 16;
  const size_t count = slices.envs.size();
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
}

const Array* CallersArray(const BatchPlan::Source& source, const Arrays& out, const std::string& field) {
  const Array* array = out.Find(field);
  return array != nullptr && !array->gpu() && source.storage.gpu() == nullptr && array->contiguous(/*first_axis=*/2)
             ? array
             : nullptr;
}

// A part of a batch that has an array for each field. The first is the rows that were drawn.
using Part = Arrays BatchData::*;

std::span<const Part> PartsOf(const StartRule& rule) {
  static constexpr std::array<Part, 2> kParts = {&BatchData::fields, &BatchData::next};
  return std::span(kParts).first(rule.transitions ? 2 : 1);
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
  for (const Part part : PartsOf(rule)) {
    for (const ResolvedQuery::Selected& selected : resolved.fields) {
      const Field& field = source.table.fields[selected.index];
      const bool has_array = part == &BatchData::fields &&
                             (resolved.Sums(selected.index) || CallersArray(source, out, field.name) != nullptr);
      if (!has_array) types.push_back({field.dtype, resolved.ShapeOf(source.table, selected, batch_size)});
    }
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
  const int64_t gathers = std::ssize(plan.plan_.gathers);
  const Kernels::Needs needs{
      .output = plan.batch_.on_gpu.get(),
      .copies = gathers * std::ssize(source.resolved.fields) + std::ssize(source.resolved.rewards) + 1,
      .runs = gathers * batch_size,
      .stacked_rows = source.query.stack.empty() ? 0 : gathers * batch_size * plan.plan_.gathers.front().length};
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

  rule_ = rule;
  batch_.length = rule.length;
  batch_.time_major = resolved.time_major;
  for (Array* array : {&batch_.flags, &batch_.envs, &batch_.starts, &batch_.probabilities, &batch_.rows,
                       &batch_.discounts, &summaries_}) {
    *array = *next++;
  }
  Arrays sums;
  for (const size_t index : resolved.rewards) sums.Add(source.table.fields[index].name, *next++);

  plan_.gathers.reserve(PartsOf(rule).size());
  for (const Part part : PartsOf(rule)) {
    GatherPlan& gather = plan_.gathers.emplace_back(GatherPlan{.capacity = source.storage.shape().rows,
                                                               .length = rule.transitions ? 1 : rule.length,
                                                               .flags = source.storage.flags(),
                                                               .time_major = resolved.time_major});
    gather.copies.reserve(resolved.fields.size());
    (batch_.*part).reserve(resolved.fields.size() + sums.size());
    for (const ResolvedQuery::Selected& selected : resolved.fields) {
      const std::string& name = source.table.fields[selected.index].name;
      if (part == &BatchData::fields && resolved.Sums(selected.index)) {
        batch_.fields.Add(name, sums.at(name));
        continue;
      }
      const Array* own = part == &BatchData::fields ? CallersArray(source, out, name) : nullptr;
      Array array = own != nullptr ? Array(*own) : *next++;
      const GatherPlan::Copy copy = CopyInto(array, source.storage.field(selected.index));
      if (selected.frames > 0) gather.stacks.push_back({copy, selected.frames, selected.pad == StackPad::kRepeat});
      if (selected.frames == 0) gather.copies.push_back(copy);
      (batch_.*part).Add(name, std::move(array));
    }
  }

  GatherPlan& drawn = plan_.gathers.front();
  drawn.out_envs = batch_.envs.data<int64_t>();
  drawn.out_starts = batch_.starts.data<int64_t>();
  if (source.query.transitions) return PlanTransitions(source, *source.query.transitions, sums);
  drawn.flags_copy = CopyInto(batch_.flags, source.storage.flags());
  drawn.summaries = std::span(summaries_.data<uint8_t>(), summaries_.size());
  std::ranges::fill(drawn.summaries, kNoSummary);
  if (rule.boundary == Boundary::kPad) valid_rows_ = std::make_unique_for_overwrite<int32_t[]>(batch_.envs.size());
}

void BatchPlan::PlanTransitions(const Source& source, const TransitionRequest& request, const Arrays& sums) {
  next_starts_ = std::make_unique_for_overwrite<int64_t[]>(batch_.envs.size());
  plan_.gathers.back().starts = std::span(next_starts_.get(), batch_.envs.size());
  TransitionPlan& plan = plan_.transitions.emplace(TransitionPlan{.next_starts = next_starts_.get(),
                                                                  .n_step = rule_.length - 1,
                                                                  .gamma = request.gamma,
                                                                  .out_discounts = batch_.discounts.data<float>(),
                                                                  .out_rows = batch_.rows.data<int32_t>()});
  for (size_t i = 0; i < sums.size(); ++i) {
    const auto& [name, array] = sums.item(i);
    const size_t field = source.resolved.rewards[i];
    plan.rewards.push_back({source.storage.field(field), source.table.fields[field].dtype, array.bytes()});
    if (batch_.fields.Find(name) == nullptr) batch_.fields.Add(name, array);
  }
}

GatherPlan::Copy BatchPlan::CopyInto(const Array& destination, const ColumnView& column) const {
  const size_t slice_axis = batch_.time_major ? 1 : 0;
  return {.from = column,
          .out = destination.bytes(),
          .slice_stride = destination.strides()[slice_axis],
          .step_stride = rule_.transitions ? 0 : destination.strides()[1 - slice_axis]};
}

absl::Status BatchPlan::Gather(const NamedSlices& slices) {
  for (GatherPlan& gather : plan_.gathers) gather.envs = slices.envs;
  GatherPlan& drawn = plan_.gathers.front();
  drawn.starts = slices.starts;
  if (plan_.transitions) plan_.transitions->out_met_final_reward = &batch_.met_final_reward;
  if (valid_rows_ != nullptr) {
    const std::span<int32_t> rows(valid_rows_.get(), slices.envs.size());
    CountRowsInEpisode(drawn.flags, drawn.capacity, drawn.length, slices, rows);
    std::ranges::copy(rows, batch_.rows.data<int32_t>());
    drawn.valid_rows = rows;
  }
  return launch_->Draw(plan_);
}

BatchData BatchPlan::Finish(double probability) && {
  batch_.shorthand = {probability, std::move(summaries_)};
  return std::move(batch_);
}

}  // namespace replayring
