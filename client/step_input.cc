#include "client/step_input.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "core/device/cpu/transposed.h"
#include "core/device/cuda/arrays.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

bool HasShape(const Array& array, const Shape& leading, const Shape& step) {
  const Shape& shape = array.shape();
  return shape.size() == leading.size() + step.size() && std::equal(leading.begin(), leading.end(), shape.begin()) &&
         std::equal(step.rbegin(), step.rend(), shape.rbegin());
}

// The flag as bools of the shape `leading` on the host. One value for all rows gets strides of zero.
absl::StatusOr<Array> SpreadFlag(const Table& table, const char* name, const Flag& flag, const Shape& leading) {
  const bool* const one = std::get_if<bool>(&flag);
  Array array = one != nullptr ? Array::Of(one, {}) : std::get<Array>(flag);
  if (array.dtype() != DType::kBool || (array.rank() > 0 && array.shape() != leading)) {
    return InvalidArgument("{}: {} must be one bool or {}, got {}", Label(table), name,
                           FormatType(DType::kBool, leading), FormatType(array));
  }
  RR_ASSIGN_OR_RETURN(array, OnHost(array));
  return array.rank() > 0 ? array : array.View(leading, Shape(leading.size(), 0));
}

}  // namespace

absl::Status ReadFlag(const Table& table, const char* name, const Flag& flag, std::span<uint8_t> values) {
  RR_ASSIGN_OR_RETURN(const Array array, SpreadFlag(table, name, flag, {std::ssize(values)}));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = array.bytes()[i * array.strides()[0]] != std::byte{0} ? 1 : 0;
  return absl::OkStatus();
}

absl::StatusOr<StepInput> StepInput::Check(const Table& table, const WriteCall& call, std::optional<int> gpu) {
  StepInput input(table);
  RR_RETURN_IF_ERROR(input.CheckFields(call));
  RR_RETURN_IF_ERROR(input.ApplyMask(call));
  RR_RETURN_IF_ERROR(input.AddFlag("is_last", call.is_last, kStepLast));
  RR_RETURN_IF_ERROR(input.AddFlag("is_terminal", call.is_terminal, kStepTerminal));
  if (const auto lone = std::ranges::find(input.flags_, kStepTerminal); lone != input.flags_.end()) {
    return InvalidArgument(
        "{}: is_terminal is set without is_last for environment {}; both belong on the row of the final observation, "
        "which end_episode() writes",
        Label(table), input.envs_[(lone - input.flags_.begin()) / input.length_]);
  }
  for (const auto& [sampler, priority] : call.priority) RR_RETURN_IF_ERROR(input.AddPriority(sampler, priority));
  if (input.rows() > 0) RR_RETURN_IF_ERROR(input.FetchFields(gpu));
  return input;
}

absl::StatusOr<StepInput> StepInput::Join(const StepInput& first, const StepInput& second) {
  const Table& table = *first.table_;
  const int64_t rows = first.rows() + second.rows();
  StepInput both(table);
  both.joined_ = true;
  both.leading_ = {rows};
  both.ranges_ = {{0, rows}};
  both.lengths_.assign(rows, 1);
  both.priorities_ = first.priorities_;
  for (auto& [sampler, values] : both.priorities_) values.resize(rows, NAN);
  RR_ASSIGN_OR_RETURN(StepBuffer buffer, StepBuffer::Create(table, rows, *ProcessPool()));
  RR_RETURN_IF_ERROR(first.CopyTo(buffer));
  RR_RETURN_IF_ERROR(second.CopyTo(buffer));
  both.envs_ = std::move(buffer.envs);
  both.flags_.assign(buffer.flags.data<uint8_t>(), buffer.flags.data<uint8_t>() + rows);
  for (Array& field : buffer.fields)
    both.arrays_.push_back(both.fetched_.emplace_back(std::make_unique<Array>(std::move(field))).get());
  return both;
}

absl::Status StepInput::CheckFields(const WriteCall& call) {
  const Table& table = *table_;
  RR_ASSIGN_OR_RETURN(arrays_, MatchFields(table, call.arrays));
  const int64_t num_envs = std::ssize(call.envs);
  leading_ = {num_envs};
  if (call.kind == WriteCall::Kind::kExtend) {
    const Array* first = arrays_[0];  // It sets T for the others.
    if (first != nullptr && first->rank() >= 2) length_ = first->shape()[1];
    leading_.push_back(length_);
    if (SizeProduct(num_envs, length_) > kMaxRows) {
      return InvalidArgument("{}: one call appends at most {} steps, got {} times {}", Label(table), kMaxRows, num_envs,
                             length_);
    }
  }
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Field& field = table.fields[i];
    const Array* array = arrays_[i];
    if (array == nullptr && call.kind == WriteCall::Kind::kEndEpisode) continue;
    if (array == nullptr) return InvalidArgument("{}: missing from the step", Label(table, field.name));
    if (!HasShape(*array, leading_, field.shape)) {
      return InvalidArgument("{}: expected {} ({}{}), got {}", Label(table, field.name),
                             FormatType(field.dtype, Prepend(leading_, field.shape)), Count(num_envs, "environment"),
                             leading_.size() == 2 ? ", " + Count(length_, "step") : "", FormatType(*array));
    }
    if (!CanConvert(array->dtype(), field.dtype) && array->size() > 0) {
      return InvalidArgument("{}: expected {}, got {}; convert it yourself if that is what you mean",
                             Label(table, field.name), DTypeName(field.dtype), DTypeName(array->dtype()));
    }
  }
  return absl::OkStatus();
}

absl::Status StepInput::FetchFields(std::optional<int> gpu) {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Array*& array = arrays_[i];
    if (array == nullptr || !array->gpu() || ConvertsOn(gpu, *array, table_->fields[i].dtype)) continue;
    absl::StatusOr<Array> copy = OnHost(*array);
    if (!copy.ok()) return Within(Label(*table_, table_->fields[i].name), copy.status());
    array = fetched_.emplace_back(std::make_unique<Array>(*std::move(copy))).get();
  }
  return absl::OkStatus();
}

absl::Status StepInput::ApplyMask(const WriteCall& call) {
  const int64_t num_envs = leading_[0];
  if (!call.mask) {
    if (num_envs > 0) ranges_.push_back({0, num_envs});
  } else if (call.mask->dtype() == DType::kBool && call.mask->shape() == Shape{num_envs}) {
    RR_ASSIGN_OR_RETURN(const Array mask, OnHost(*call.mask));
    for (int64_t row = 0; row < num_envs; ++row) {
      if (mask.bytes()[row * mask.strides()[0]] == std::byte{0}) continue;
      if (ranges_.empty() || ranges_.back().begin + ranges_.back().count < row) ranges_.push_back({row, 0});
      ++ranges_.back().count;
    }
  } else {
    return InvalidArgument("{}: mask must be bool[{}], got {}", Label(*table_), num_envs, FormatType(*call.mask));
  }
  envs_.reserve(num_envs);
  for (const Range& range : ranges_) {
    const auto begin = call.envs.begin() + range.begin;
    envs_.insert(envs_.end(), begin, begin + range.count);
  }
  lengths_.assign(envs_.size(), static_cast<int32_t>(length_));
  flags_.resize(envs_.size() * length_);
  return absl::OkStatus();
}

absl::Status StepInput::AddFlag(const char* name, const Flag& flag, uint8_t bit) {
  if (const bool* one = std::get_if<bool>(&flag); one != nullptr && !*one) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const Array array, SpreadFlag(*table_, name, flag, leading_));
  const int64_t env_stride = array.strides().front();
  const int64_t step_stride = array.strides().back();
  uint8_t* flags = flags_.data();
  for (const Range& range : ranges_) {
    for (int64_t row = range.begin; row < range.begin + range.count; ++row) {
      const std::byte* values = array.bytes() + row * env_stride;
      for (int64_t t = 0; t < length_; ++t) *flags++ |= values[t * step_stride] != std::byte{0} ? bit : 0;
    }
  }
  return absl::OkStatus();
}

absl::Status StepInput::AddPriority(std::string_view sampler, const std::variant<double, Array>& priority) {
  RR_ASSIGN_OR_RETURN(const size_t index, FindPrioritized(*table_, sampler));
  const auto label = [&] { return Label(*table_, table_->samplers[index]); };
  const auto* number = std::get_if<double>(&priority);
  Array given = number != nullptr ? Array::Of(number, {}) : std::get<Array>(priority);
  if (given.rank() == 0) given = given.View(leading_, Shape(leading_.size(), 0));
  if (given.shape() != leading_) {
    return InvalidArgument("{}: priority must be one number or {}, got {}", label(),
                           FormatType(DType::kFloat64, leading_), FormatType(given));
  }
  RR_ASSIGN_OR_RETURN(given, OnHost(given));
  std::vector<double> values(rows());
  double* next = values.data();
  for (const Range& range : ranges_) {
    const Array from = given.Rows(range.begin, range.count);
    RR_RETURN_IF_ERROR(CopyArray(from, Array::Of(next, from.shape())));
    next += from.size();
  }
  for (const double value : values) {
    if (const absl::Status status = CheckPriority(value); !status.ok()) return Within(label(), status);
  }
  priorities_.emplace_back(index, std::move(values));
  return absl::OkStatus();
}

std::vector<int64_t> StepInput::UnmaskedRows() const {
  std::vector<int64_t> rows;
  rows.reserve(envs_.size());
  for (const Range& range : ranges_) {
    for (int64_t row = range.begin; row < range.begin + range.count; ++row) rows.push_back(row);
  }
  return rows;
}

absl::Status StepInput::CopyField(size_t index, std::byte* to) const {
  const Field& field = table_->fields[index];
  const int64_t row_bytes = RowBytes(field);
  const Array* array = arrays_[index];
  if (array == nullptr) {
    std::memset(to, 0, rows() * row_bytes);
    return absl::OkStatus();
  }
  const bool as_it_is = array->dtype() == field.dtype && !array->gpu();
  if (as_it_is && IsTransposed(*array)) {
    GatherTransposed(*array, UnmaskedRows(), to);
    return absl::OkStatus();
  }
  const bool ready = as_it_is && array->contiguous();
  for (const Range& range : ranges_) {
    const int64_t bytes = range.count * length_ * row_bytes;
    if (ready) {
      std::memcpy(to, array->bytes() + range.begin * array->strides()[0], bytes);
    } else {
      const Array from = array->Rows(range.begin, range.count);
      const absl::Status status = CopyArray(from, Array(to, field.dtype, from.shape()));
      if (!status.ok()) return Within(Label(*table_, field.name), status);
    }
    to += bytes;
  }
  return absl::OkStatus();
}

absl::Status StepInput::CopyTo(StepBuffer& buffer) const {
  RR_CHECK(rows() > 0 && rows() <= buffer.room());
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Array& column = buffer.fields[i];
    RR_RETURN_IF_ERROR(CopyField(i, column.bytes() + buffer.rows * column.strides()[0]));
  }
  std::ranges::copy(flags_, buffer.flags.data<uint8_t>() + buffer.rows);
  // All that can fail comes before the first change, because the buffer may hold the rows of earlier calls.
  buffer.ReserveCall(envs_.size());
  for (const auto& [sampler, values] : priorities_) buffer.PrioritiesOf(sampler);
  for (const auto& [sampler, values] : priorities_)
    std::ranges::copy(values, buffer.PrioritiesOf(sampler) + buffer.rows);
  if (!buffer.priorities.empty()) buffer.calls.push_back(static_cast<int32_t>(envs_.size()));
  buffer.envs.insert(buffer.envs.end(), envs_.begin(), envs_.end());
  buffer.lengths.insert(buffer.lengths.end(), lengths_.begin(), lengths_.end());
  buffer.rows += rows();
  return absl::OkStatus();
}

absl::StatusOr<Array> StepInput::DenseField(size_t index, BufferPool& pool) const {
  const Field& field = table_->fields[index];
  const Array* array = arrays_[index];
  const bool masked = std::ssize(envs_) != leading_[0];
  ArrayType type{field.dtype, Prepend({rows()}, field.shape)};
  if (array != nullptr && array->gpu()) {
    const absl::StatusOr<Array> dense =
        DenseOnGpu(*array, field.dtype, masked ? UnmaskedRows() : std::vector<int64_t>());
    if (!dense.ok()) return Within(Label(*table_, field.name), dense.status());
    return dense->View(std::move(type.shape));
  }
  if (array != nullptr && !masked && array->dtype() == field.dtype && array->contiguous()) {
    return Array(array->bytes(), field.dtype, std::move(type.shape));
  }
  RR_ASSIGN_OR_RETURN(std::vector<Array> copy, AllocateArrays(std::span(&type, 1), pool.allocator()));
  RR_RETURN_IF_ERROR(CopyField(index, copy[0].bytes()));
  return std::move(copy[0]);
}

absl::StatusOr<Steps> StepInput::ToSteps(BufferPool& pool) const {
  Steps steps = Outline();
  for (const auto& [sampler, values] : priorities_)
    steps.priorities.Add(table_->samplers[sampler].name, Array::Of(values.data(), {rows()}));
  steps.fields.reserve(arrays_.size());
  for (size_t i = 0; i < arrays_.size(); ++i) {
    RR_ASSIGN_OR_RETURN(Array dense, DenseField(i, pool));
    steps.fields.Add(table_->fields[i].name, std::move(dense));
  }
  return steps;
}

}  // namespace replayring
