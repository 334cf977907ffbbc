// TableStore's reading side: select, pin, gather, unpin.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/batch/batch_plan.h"
#include "core/request/schema.h"
#include "core/selection/uniform/uniform_selector.h"
#include "core/table/table_store.h"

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

Demand DemandOf(const Query& query, const ResolvedQuery& resolved) {
  const auto& draw = std::get<DrawRequest>(query.slices);
  return {resolved.rule, resolved.sampler, resolved.from_queue ? draw.least() : 1, resolved.from_queue, query.client_id,
          !draw.unpaced, draw.prefetch};
}

}  // namespace

absl::StatusOr<BatchData> TableStore::Sample(const Query& query, const Arrays& out, Allocator allocate, Wait& wait,
                                             GpuAllocator allocate_on_gpu) {
  const Clock::time_point began = Clock::now();
  meter_.SeeLearner(query.client_id);
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(table_, query));
  const BatchPlan::Source source{table_, rings_, *kernels_, query, resolved};
  RR_ASSIGN_OR_RETURN(BatchPlan plan, BatchPlan::Create(source, query.batch_size(), out, allocate, allocate_on_gpu));
  const auto* draw = std::get_if<DrawRequest>(&query.slices);
  // Drawn starts stay in private memory until the gather is over: the batch's may be shared with a client.
  const size_t draws = draw != nullptr ? draw->batch_size : 0;
  const auto drawn = std::make_unique_for_overwrite<int64_t[]>(2 * draws);
  Selection selection{{drawn.get(), draws}, {drawn.get() + draws, draws}, plan.probabilities()};

  // Here and after a wait: what a caller that has gone away took from a queue would be lost.
  if (resolved.from_queue) RR_RETURN_IF_ERROR(wait.CheckCancelled());
  NamedSlices slices;
  Pin pin(table_.num_envs, resolved.rule.history);
  {
    const MutexLock lock(mutex_);
    if (draw != nullptr) {
      RR_RETURN_IF_ERROR(Select(query, resolved, plan.summaries(), selection, wait));
      slices = {selection.envs, selection.starts};
    } else {
      slices = std::get<NamedSlices>(query.slices);
      selection.probability = selection.least_probability = 1;
      RR_RETURN_IF_ERROR(AwaitTurn());
      RR_RETURN_IF_ERROR(CheckStored(table_, index_, slices, resolved.rule));
    }
    pin.Hold(slices.envs, slices.starts);
    pins_.push_back(&pin);
  }
  {
    const absl::Cleanup unpin = [&] { Unpin(&pin); };
    if (const int64_t count = std::ssize(slices.envs); count < query.batch_size()) plan.Shrink(source, count);
    RR_RETURN_IF_ERROR(plan.Gather(slices));
  }
  BatchData batch = std::move(plan).Finish(selection.probability);
  batch.table_id = id_;
  batch.least_probability = selection.least_probability;
  meter_.CountCall(Operation::kSample, began);
  return batch;
}

absl::StatusOr<Availability> TableStore::Weigh(const Query& query, bool peek, Wait& wait) {
  if (!std::holds_alternative<DrawRequest>(query.slices)) return InvalidArgument("only a draw can be weighed");
  meter_.SeeLearner(query.client_id);
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(table_, query));
  Demand demand = DemandOf(query, resolved);
  demand.least = std::max<int64_t>(demand.least, 1);
  const bool one_of_several = !std::exchange(demand.paced, true);
  Availability mass{.num_envs = table_.num_envs, .layout = layout_, .from_queue = resolved.from_queue};
  const MutexLock lock(mutex_);
  const absl::Status status = peek ? AwaitTurn() : AwaitStarts(demand, wait);
  RR_RETURN_IF_ERROR(closed_);
  if (one_of_several && absl::IsFailedPrecondition(status)) {
    mass.deadlock = Message(status);  // Another shard may have the steps.
  } else if (!absl::IsDeadlineExceeded(status)) {
    RR_RETURN_IF_ERROR(status);
  }
  if (peek) gate_.NoteDraw(demand, /*served=*/true);
  mass.held = !gate_.LimiterAdmits(demand);
  mass.credit = gate_.limiter().credit();
  mass.held_writers = gate_.limiter().HoldsAppends() ? leases_.BusyWriters() : 0;
  mass.writers = leases_.size();
  const bool ready = gate_.AdmitsDraw(demand);
  if (!ready) mass.waiting = gate_.WhyDrawWaits(demand);
  demand.least = 1;
  if (!ready && gate_.IsShort(demand)) return mass;

  double least = 1;
  if (resolved.sampler) {
    std::tie(mass.available, least) = samplers_[*resolved.sampler]->Weigh();
    mass.ages = samplers_[*resolved.sampler]->Ages(query.batch_size());
  } else {
    mass.available = static_cast<double>(UniformSelector(index_, resolved.rule, /*draws=*/1).eligible());
  }
  mass.total = ready ? mass.available : 0;
  mass.least_probability = least / mass.available;
  return mass;
}

absl::Status TableStore::Charge(const Query& query, int64_t slices) {
  if (!std::holds_alternative<DrawRequest>(query.slices)) return InvalidArgument("only a draw can be charged");
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(table_, query));
  RR_RETURN_IF_ERROR(CheckRange("slices", slices, 0, query.batch_size()));
  Demand demand = DemandOf(query, resolved);
  demand.paced = true;
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  gate_.Charge(demand, slices);
  gate_.NoteDraw(demand, /*served=*/slices > 0);
  ++edits_;
  if (gate_.appends_wait()) writers_.NotifyAll();
  return absl::OkStatus();
}

absl::Status TableStore::AwaitTurn() {
  while (waiting_writers_ > 0) readers_.Wait(mutex_);
  return closed_;
}

absl::Status TableStore::AwaitStarts(const Demand& demand, Wait& wait) {
  RR_RETURN_IF_ERROR(AwaitTurn());
  if (demand.least == 0 || gate_.AdmitsDraw(demand)) return absl::OkStatus();

  bool served = false;
  gate_.BeginWait(&demand);
  const absl::Cleanup end_wait = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { gate_.EndWait(&demand); };
  writers_.NotifyAll();
  const auto obstacle = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return Obstacle{gate_.WhyDrawWaits(demand)}; };
  while (!served) {
    RR_RETURN_IF_ERROR(gate_.CheckDeadlock(demand));
    RR_RETURN_IF_ERROR(Block(gate_.HoldOn(demand), readers_, wait, obstacle));
    meter_.SeeLearner(demand.client_id);
    if (demand.from_queue && gate_.AdmitsDraw(demand)) {
      mutex_.Unlock();
      const absl::Status status = wait.CheckCancelled();
      mutex_.Lock();
      RR_RETURN_IF_ERROR(status);
    }
    RR_RETURN_IF_ERROR(AwaitTurn());
    served = gate_.AdmitsDraw(demand);
  }
  return absl::OkStatus();
}

absl::Status TableStore::Select(const Query& query, const ResolvedQuery& resolved, std::span<uint8_t> summaries,
                                Selection& selection, Wait& wait) {
  const auto& draw = std::get<DrawRequest>(query.slices);
  const Demand demand = DemandOf(query, resolved);
  RR_RETURN_IF_ERROR(AwaitStarts(demand, wait));
  if (demand.least == 0 && !gate_.AdmitsDraw(demand)) selection.envs = selection.starts = {};  // It never waits.

  Random random(draw.seed ? *draw.seed : seeds_.Next(), draw.batch_index);
  if (resolved.sampler) {
    samplers_[*resolved.sampler]->Select(random, selection);
  } else {
    const UniformSelector selector(index_, resolved.rule, draw.batch_size);
    selector.Draw(random, {selection.envs, selection.starts, summaries});
    selection.probability = selection.least_probability = 1.0 / static_cast<double>(selector.eligible());
  }
  sampled_ += std::ssize(selection.starts);
  gate_.Charge(demand, std::ssize(selection.starts));
  gate_.NoteDraw(demand, /*served=*/!selection.starts.empty());
  meter_.CountDraw(selection.envs, selection.starts, demand.steps(), index_.rings());
  if (gate_.appends_wait()) writers_.NotifyAll();
  return absl::OkStatus();
}

void TableStore::Unpin(Pin* pin) {
  const MutexLock lock(mutex_);
  std::erase(pins_, pin);
  if (waiting_writers_ > 0) writers_.NotifyAll();
}

}  // namespace replayring
