// TableStore's writing back: priorities and fields of slices that were sampled before.
#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "core/device/cuda/arrays.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"
#include "core/selection/prioritized/prioritized_selector.h"
#include "core/table/table_store.h"

namespace replayring {
namespace {

// `values` in the field's dtype, contiguous, and complete.
absl::StatusOr<Array> ConvertValues(const Field& field, const Array& values, Reduce reduce, std::optional<int> gpu,
                                    Allocator allocate) {
  const Shape shape = Prepend({values.shape()[0], values.shape()[1]}, field.shape);
  if (values.shape() != shape || (!CanConvert(values.dtype(), field.dtype) && values.size() > 0)) {
    return InvalidArgument("expected {}, got {}", FormatType(field.dtype, shape), FormatType(values));
  }
  if (reduce == Reduce::kAdd && field.dtype == DType::kBool) return InvalidArgument("bools cannot be added");
  RR_ASSIGN_OR_RETURN(Array dense, MakeDense(values, field.dtype, gpu, allocate));
  // The learner waits for its own stream. If the table's stream did, so would every actor.
  if (dense.gpu()) RR_RETURN_IF_ERROR(AwaitArray(dense));
  return dense;
}

}  // namespace

absl::Status TableStore::Apply(const SliceUpdate& update, Allocator allocate, Wait& /*wait*/) {
  const Clock::time_point began = Clock::now();
  RR_RETURN_IF_ERROR(CheckUpdate(update));
  RR_RETURN_IF_ERROR(update.priorities ? SetPriorities(update, *update.priorities) : Scatter(update, allocate));
  meter_.CountCall(Operation::kUpdate, began);
  return absl::OkStatus();
}

void TableStore::FinishUpdates() {
  const MutexLock lock(mutex_);
  for (const auto& sampler : samplers_) sampler->Settle();
}

absl::Status TableStore::CheckIds(std::span<const SliceId> ids) const {
  RR_RETURN_IF_ERROR(closed_);
  for (const SliceId& id : ids) {
    if (id.table == id_ && (id.env >= table_.num_envs || id.start > index_.rings()[id.env].head - id.rows)) {
      return InvalidArgument("{}: the ids are not from a batch", Label(table_));
    }
  }
  return absl::OkStatus();
}

absl::Status TableStore::SetPriorities(const SliceUpdate& update, const Array& priorities) {
  RR_ASSIGN_OR_RETURN(const size_t sampler, FindPrioritized(table_, update.sampler));
  const std::span<const SliceId> ids = update.ids;
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(CheckIds(ids));
  if (!repeats_.Admit(update.sender_id, update.sequence)) return absl::OkStatus();
  ++edits_;
  auto& index = static_cast<PriorityIndex&>(*samplers_[sampler]);
  index.Settle();  // So that no more than one update is ever put off.
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i].table == id_ && ids[i].start >= index_.rings()[ids[i].env].oldest) {
      index.SetPriority(ids[i].env, ids[i].start, priorities.data<double>()[i]);
    } else {
      ++stale_updates_;
    }
  }
  readers_.NotifyAll();
  if (gate_.appends_wait()) writers_.NotifyAll();
  return absl::OkStatus();
}

absl::Status TableStore::Scatter(const SliceUpdate& update, Allocator allocate) {
  RR_ASSIGN_OR_RETURN(const std::vector<const Array*> given, MatchFields(table_, update.fields));
  ScatterPlan plan{.capacity = table_.capacity,
                   .length = update.fields.item(0).second.shape()[1],
                   .add = update.reduce == Reduce::kAdd};
  std::vector<Array> values;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == nullptr) continue;
    const Field& field = table_.fields[i];
    absl::StatusOr<Array> converted = ConvertValues(field, *given[i], update.reduce, GpuIndex(table_), allocate);
    if (!converted.ok()) return Within(Label(table_, field.name), converted.status());
    plan.copies.push_back({converted->bytes(), rings_.field(i), field.dtype});
    values.push_back(*std::move(converted));
  }
  std::vector<const Array*> inputs;
  std::ranges::transform(values, std::back_inserter(inputs), [](const Array& array) { return &array; });
  RR_ASSIGN_OR_RETURN(
      const std::unique_ptr<Launch> launch,
      Within(table_,
             kernels_->Prepare({.inputs = inputs, .copies = std::ssize(inputs), .runs = std::ssize(update.ids)})));

  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(CheckIds(update.ids));
  AwaitUnpinned(/*writer_id=*/0, [&](Pin& pin) {
    return std::ranges::any_of(
        update.ids, [&](const SliceId& id) { return id.table == id_ && pin.Blocks(id.env, id.start + id.rows); });
  });
  RR_RETURN_IF_ERROR(closed_);  // The last checkpoint may have begun during that wait.
  if (!repeats_.Admit(update.sender_id, update.sequence)) return absl::OkStatus();
  ++edits_;
  plan.runs.reserve(update.ids.size());
  for (int64_t slice = 0; slice < std::ssize(update.ids); ++slice) {
    const SliceId& id = update.ids[slice];
    if (id.table != id_) {
      ++stale_updates_;
      continue;
    }
    const int64_t wanted = id.start + update.offset;
    const int64_t begin = std::max(wanted, index_.rings()[id.env].oldest);
    const int64_t end = std::min(wanted + plan.length, id.start + id.rows);
    if (begin < end) plan.runs.push_back({id.env, begin, end - begin, slice * plan.length + begin - wanted});
    if (begin >= end && wanted < end) ++stale_updates_;
  }
  return CloseIfFailed(launch->Scatter(plan));
}

}  // namespace replayring
