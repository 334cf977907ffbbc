#include "core/table/sample.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/table/draw_waiter.h"
#include "core/table/drawn_slices.h"

namespace replayring {

namespace {

absl::Status CheckStored(const Table& table, const EpisodeIndex& index, const NamedSlices& slices,
                         const StartRule& rule) {
  const int64_t length = rule.length;
  const std::span<const RingExtent> rings = index.rings();
  for (size_t i = 0; i < slices.envs.size(); ++i) {
    const int64_t env = slices.envs[i];
    const int64_t start = slices.starts[i];
    if (static_cast<uint64_t>(env) >= rings.size()) [[unlikely]] {
      return InvalidArgument("{}: environment ids run from 0 to {}, got {}", Label(table), rings.size() - 1, env);
    }
    const RingExtent& ring = rings[env];
    if (start < ring.oldest || start > ring.head - length) [[unlikely]] {
      if (start < 0) return InvalidArgument("{}: steps are numbered from 0, got {}", Label(table), start);
      return NotFound("{}: cannot read {} from step {} of environment {}: {}, and it holds {}", Label(table),
                      Count(length, "step"), start, env,
                      start < ring.oldest ? "that step is overwritten or cleared" : "not all are written yet",
                      ring.oldest == ring.head ? "none" : fmt::format("steps {} to {}", ring.oldest, ring.head - 1));
    }
    if (rule.history > 0 && start < ring.FirstWithHistory(rule.history)) [[unlikely]] {
      return NotFound(
          "{}: cannot stack step {} of environment {}: the frames before step {} are overwritten or cleared",
          Label(table), start, env, ring.oldest);
    }
  }
  return absl::OkStatus();
}

void Pin(TableState& state, Turn& turn, const NamedSlices& slices, const StartRule& rule) {
  turn.pinned = slices;
  turn.history = rule.history;
  state.turns.Start(turn);
}

}  // namespace

absl::StatusOr<BatchData> DrawBatch(const std::shared_ptr<TableState>& table, const BatchPlan::Source& source,
                                    BatchPlan& plan, Wait& wait) {
  TableState& state = *table;
  const auto& request = std::get<DrawRequest>(source.query.slices);
  DrawnSlices drawn(Demand::Of(source.query, source.resolved), request.batch_size);
  Selection& selection = drawn.selection();
  selection.probabilities = plan.probabilities();
  selection.summaries = plan.summaries();
  const auto delivery = source.resolved.from_queue ? std::make_shared<QueueDelivery>(table) : nullptr;
  DrawWaiter waiter(state, drawn.demand());
  {
    const MutexLock lock(state.mutex);
    RR_RETURN_IF_ERROR(state.waiters.Await(waiter, wait));
    const absl::Cleanup wake = [&] { state.waiters.Wake(); };
    drawn.Select(state, request);
    Pin(state, waiter.turn, drawn.slices(), source.resolved.rule);
  }

  const int64_t count = std::ssize(selection.starts);
  const bool awaits_learner = delivery != nullptr && count > 0;
  bool gathered = false;
  {
    const absl::Cleanup end_turn = [&] {
      const MutexLock lock(state.mutex);
      state.turns.End(waiter.turn);
      if (!gathered || !awaits_learner) drawn.End(state, gathered);
      state.waiters.Wake();
    };
    if (count < request.batch_size) plan.Shrink(source, count);
    RR_RETURN_IF_ERROR(plan.Gather(drawn.slices()));
    gathered = true;
  }

  const double probability = selection.probability;
  const double least_probability = selection.least_probability;
  if (awaits_learner) delivery->Take(std::move(drawn));
  BatchData batch = std::move(plan).Finish(probability);
  batch.least_probability = least_probability;
  if (awaits_learner) batch.delivery = delivery;
  return batch;
}

absl::StatusOr<BatchData> ReadBatch(TableState& state, const BatchPlan::Source& source, BatchPlan& plan, Wait& wait) {
  const auto& slices = std::get<NamedSlices>(source.query.slices);
  TurnWaiter waiter(Turn::Use::kRead, state.turns, state.closed);
  {
    const MutexLock lock(state.mutex);
    RR_RETURN_IF_ERROR(state.waiters.Await(waiter, wait));
    const absl::Cleanup wake = [&] { state.waiters.Wake(); };
    RR_RETURN_IF_ERROR(CheckStored(state.table, state.contents.episodes(), slices, source.resolved.rule));
    Pin(state, waiter.turn, slices, source.resolved.rule);
  }
  {
    const absl::Cleanup end_turn = [&] { state.EndTurn(waiter.turn); };
    RR_RETURN_IF_ERROR(plan.Gather(slices));
  }
  BatchData batch = std::move(plan).Finish(/*probability=*/1);
  batch.least_probability = 1;
  return batch;
}

}  // namespace replayring
