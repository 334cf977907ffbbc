#include "core/table/shard_calls.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/table/draw_waiter.h"

namespace replayring {

absl::StatusOr<Availability> WeighShard(TableState& state, const Query& query, bool peek, Wait& wait) {
  if (!std::holds_alternative<DrawRequest>(query.slices)) return InvalidArgument("only a draw can be weighed");
  state.meter.SeeLearner(query.client_id);
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(state.table, query));
  Demand demand = Demand::Of(query, resolved);
  demand.least = std::max<int64_t>(demand.least, 1);
  const bool one_of_several = !std::exchange(demand.paced, true);
  Availability answer{.num_envs = state.table.num_envs, .layout = state.layout, .from_queue = resolved.from_queue};

  DrawWaiter waiter(state, demand);
  const MutexLock lock(state.mutex);
  const absl::Cleanup wake = [&] { state.waiters.Wake(); };
  const absl::Status status = peek ? absl::OkStatus() : state.waiters.Await(waiter, wait);
  RR_RETURN_IF_ERROR(state.closed);
  if (one_of_several && absl::IsFailedPrecondition(status)) {
    answer.deadlock = Message(status);  // Another shard may have the steps.
  } else if (!absl::IsDeadlineExceeded(status)) {
    RR_RETURN_IF_ERROR(status);
  }

  FlowControl& flow = state.flow;
  if (peek) flow.NoteAnswer(demand, /*served=*/true);
  answer.held = !flow.LimiterAdmits(demand);
  answer.credit = flow.limiter().credit();
  answer.held_writers = flow.limiter().HoldsAppends() ? state.leases.BusyWriters() : 0;
  answer.writers = state.leases.size();
  const bool ready = !flow.Blocker(demand);
  if (!ready) answer.waiting = WhyDrawWaits(state, demand);
  demand.least = 1;
  if (flow.IsShort(demand)) return answer;

  Selector& selector = state.contents.selector(resolved.sampler);
  const Selector::Supply supply = selector.Count(resolved.rule);
  answer.available = supply.total;
  answer.total = ready ? supply.total : 0;
  answer.least_probability = supply.least / supply.total;
  answer.ages = selector.Ages(query.batch_size());
  return answer;
}

absl::Status ChargeShard(TableState& state, const Query& query, int64_t slices) {
  if (!std::holds_alternative<DrawRequest>(query.slices)) return InvalidArgument("only a draw can be charged");
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(state.table, query));
  RR_RETURN_IF_ERROR(CheckRange("slices", slices, 0, query.batch_size()));
  Demand demand = Demand::Of(query, resolved);
  demand.paced = true;

  const MutexLock lock(state.mutex);
  RR_RETURN_IF_ERROR(state.closed);
  state.flow.NoteAnswer(demand, /*served=*/slices > 0);
  state.flow.EndDraw(demand, state.flow.BeginDraw(demand, slices), /*delivered=*/true);
  ++state.revision;
  state.waiters.Wake();
  return absl::OkStatus();
}

}  // namespace replayring
