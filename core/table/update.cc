#include "core/table/update.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "core/device/cuda/arrays.h"
#include "core/request/sampler_rules.h"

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

absl::Status CheckIds(const TableState& state, std::span<const SliceId> ids) {
  const std::span<const RingExtent> rings = state.contents.episodes().rings();
  for (const SliceId& id : ids) {
    if (id.table == state.id && (id.env >= state.table.num_envs || id.start > rings[id.env].head - id.rows)) {
      return InvalidArgument("{}: the ids are not from a batch", Label(state.table));
    }
  }
  return absl::OkStatus();
}

// Adds a run for the rows of each slice that are still stored. Returns how many ids are stale.
int64_t PlanRuns(const TableState& state, const SliceUpdate& update, ScatterPlan& plan) {
  int64_t stale = 0;
  for (int64_t slice = 0; slice < std::ssize(update.ids); ++slice) {
    const SliceId& id = update.ids[slice];
    if (id.table != state.id) {
      ++stale;
      continue;
    }
    const int64_t wanted = id.start + update.offset;
    const int64_t begin = std::max(wanted, state.contents.episodes().rings()[id.env].oldest);
    const int64_t end = std::min(wanted + plan.length, id.start + id.rows);
    if (begin < end) plan.runs.push_back({id.env, begin, end - begin, slice * plan.length + begin - wanted});
    if (begin >= end && wanted < end) ++stale;
  }
  return stale;
}

// Adds a copy to the plan for each field of the update, and returns the arrays that those read.
absl::StatusOr<std::vector<Array>> PlanCopies(const Table& table, const Storage& storage, const SliceUpdate& update,
                                              Allocator allocate, ScatterPlan& plan) {
  RR_ASSIGN_OR_RETURN(const std::vector<const Array*> given, MatchFields(table, update.fields));
  std::vector<Array> values;
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] == nullptr) continue;
    const Field& field = table.fields[i];
    if (!storage.field(i).dense())
      return InvalidArgument("{}: only a plain field can be updated", Label(table, field.name));
    absl::StatusOr<Array> converted = ConvertValues(field, *given[i], update.reduce, GpuIndex(table), allocate);
    if (!converted.ok()) return Within(Label(table, field.name), converted.status());
    plan.copies.push_back({converted->bytes(), storage.field(i), field.dtype});
    values.push_back(*std::move(converted));
  }
  return values;
}

}  // namespace

absl::Status SetPriorities(TableState& state, const SliceUpdate& update, const Array& priorities) {
  RR_ASSIGN_OR_RETURN(const size_t sampler, FindPrioritized(state.table, update.sampler));
  std::vector<Selector::Priority> stored;
  stored.reserve(update.ids.size());

  const MutexLock lock(state.mutex);
  RR_RETURN_IF_ERROR(state.closed);
  RR_RETURN_IF_ERROR(CheckIds(state, update.ids));
  if (!state.repeats.Admit(update.sender_id, update.sequence)) return absl::OkStatus();
  const std::span<const RingExtent> rings = state.contents.episodes().rings();
  for (const double* priority = priorities.data<double>(); const SliceId& id : update.ids) {
    if (id.table == state.id && id.start >= rings[id.env].oldest) stored.push_back({id.env, id.start, *priority});
    ++priority;
  }
  state.counters.stale_updates += std::ssize(update.ids) - std::ssize(stored);
  state.contents.selector(sampler).SetPriorities(std::move(stored));
  ++state.revision;
  state.waiters.Wake();
  return absl::OkStatus();
}

absl::Status SetFields(TableState& state, const SliceUpdate& update, Allocator allocate, Wait& wait) {
  const Storage& storage = state.contents.storage();
  ScatterPlan plan{.capacity = storage.shape().rows,
                   .length = update.fields.item(0).second.shape()[1],
                   .add = update.reduce == Reduce::kAdd};
  plan.runs.reserve(update.ids.size());
  RR_ASSIGN_OR_RETURN(const std::vector<Array> values, PlanCopies(state.table, storage, update, allocate, plan));
  std::vector<const Array*> inputs;
  std::ranges::transform(values, std::back_inserter(inputs), [](const Array& array) { return &array; });
  const Kernels::Needs needs{.inputs = inputs, .copies = std::ssize(inputs), .runs = std::ssize(update.ids)};
  RR_ASSIGN_OR_RETURN(const std::unique_ptr<Launch> launch, Within(state.table, storage.kernels().Prepare(needs)));

  TurnWaiter waiter(Turn::Use::kEdit, state.turns, state.closed);
  int64_t stale = 0;
  {
    const MutexLock lock(state.mutex);
    RR_RETURN_IF_ERROR(state.waiters.Await(waiter, wait));
    const absl::Cleanup wake = [&] { state.waiters.Wake(); };
    RR_RETURN_IF_ERROR(CheckIds(state, update.ids));
    if (!state.repeats.Admit(update.sender_id, update.sequence)) return absl::OkStatus();
    stale = PlanRuns(state, update, plan);
    state.turns.Start(waiter.turn);
    ++state.revision;  // Already now, or a server that stops during the copy could think that it has nothing to save.
  }

  bool applied = false;
  const absl::Cleanup end_turn = [&] {
    const MutexLock lock(state.mutex);
    if (applied) state.counters.stale_updates += stale;
    if (!applied) state.repeats.Forget(update.sender_id, update.sequence);
    state.turns.End(waiter.turn);
    state.waiters.Wake();
  };
  const absl::Status status = launch->Scatter(plan);
  applied = status.ok();
  if (applied) return absl::OkStatus();
  const MutexLock lock(state.mutex);
  return state.Fail(status);
}

}  // namespace replayring
