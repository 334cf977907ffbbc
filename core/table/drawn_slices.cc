#include "core/table/drawn_slices.h"

namespace replayring {

DrawnSlices::DrawnSlices(const Demand& demand, int64_t batch_size)
    : demand_(demand),
      memory_(std::make_unique_for_overwrite<int64_t[]>(2 * batch_size)),
      selection_{std::span(memory_.get(), batch_size), std::span(memory_.get() + batch_size, batch_size), {}} {}

void DrawnSlices::Select(TableState& state, const DrawRequest& request) {
  Selector& selector = state.contents.selector(demand_.sampler);
  const bool finds_nothing =
      demand_.least == 0 && (state.flow.Blocker(demand_) || selector.Count(demand_.rule).total <= 0);
  state.flow.NoteAnswer(demand_, /*served=*/!finds_nothing);
  if (finds_nothing) {
    selection_ = {.envs = {}, .starts = {}, .probabilities = {}, .probability = 1, .least_probability = 1};
  } else {
    Random random(request.seed ? *request.seed : state.seeds.Next(), request.batch_index);
    selector.Select(demand_.rule, random, selection_);
  }
  charge_ = state.flow.BeginDraw(demand_, std::ssize(selection_.starts));
  state.undelivered += std::ssize(selection_.starts);
  state.meter.CountDraw(selection_.envs, selection_.starts, demand_.steps(), state.contents.episodes().rings());
}

void DrawnSlices::End(TableState& state, bool delivered) noexcept {
  if (!charge_) return;
  state.flow.EndDraw(demand_, *charge_, delivered);
  charge_.reset();
  Selector& selector = state.contents.selector(demand_.sampler);
  delivered ? selector.Confirm(slices()) : selector.TakeBack(slices());
  state.undelivered -= std::ssize(selection_.starts);
  if (delivered) state.counters.sampled += std::ssize(selection_.starts);
  if (!selection_.starts.empty()) ++state.revision;
}

void QueueDelivery::End(bool delivered) noexcept {
  if (fork_guard_.forked()) return;  // The table's lock may belong to a thread that is gone.
  const std::shared_ptr<TableState> state = table_.lock();
  if (state == nullptr || !slices_) return;
  const MutexLock lock(state->mutex);
  slices_->End(*state, delivered);
  state->waiters.Wake();
}

}  // namespace replayring
