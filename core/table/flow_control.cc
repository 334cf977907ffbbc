#include "core/table/flow_control.h"

#include <set>

#include "core/base/status.h"

namespace replayring {

FlowControl::FlowControl(const Table& table, const TableContents& contents, RowCounter& counter)
    : table_(table), contents_(contents), counter_(counter), limiter_(table) {
  for (size_t i = 0; i < table.samplers.size(); ++i) {
    if (contents.selector(i).protects_rows()) queues_.push_back({i});
  }
}

absl::Status FlowControl::CheckAppend(const Steps& steps) const {
  for (const BlockingQueue& queue : queues_) RR_RETURN_IF_ERROR(contents_.selector(queue.sampler).CheckAppend(steps));
  return absl::OkStatus();
}

std::optional<WaitReason> FlowControl::Blocker(const Steps& steps) const noexcept {
  if (FullQueue(steps)) return WaitReason::kQueueFull;
  if (!limiter_.HoldsAppends()) return std::nullopt;
  const bool steps_aside = history_.OnlyStarving([this](const Demand& demand) { return IsShort(demand); });
  return steps_aside ? std::nullopt : std::optional(WaitReason::kAppendLimiter);
}

std::optional<WaitReason> FlowControl::Blocker(const Demand& demand) const noexcept {
  if (contents_.episodes().steps() < table_.min_steps) return WaitReason::kMinSteps;
  if (IsShort(demand)) return WaitReason::kNoData;
  return LimiterAdmits(demand) ? std::nullopt : std::optional(WaitReason::kSampleLimiter);
}

bool FlowControl::IsShort(const Demand& demand) const noexcept {
  if (demand.least == 0) return false;
  if (contents_.episodes().steps() < table_.min_steps) return true;
  const double supply = contents_.selector(demand.sampler).Count(demand.rule).total;
  return demand.from_queue ? supply < static_cast<double>(demand.least) : supply <= 0;
}

// While a queue is full, no append can earn a draw until that queue's learner has made room. So that learner passes,
// and so does any other request that might be standing in its way.
bool FlowControl::LimiterAdmits(const Demand& demand) const noexcept {
  if (!demand.paced || demand.least == 0 || !limiter_.HoldsDraws()) return true;
  return std::ranges::any_of(queues_, [&](const BlockingQueue& queue) {
    return HoldsAnAppend(queue) &&
           (demand.sampler == queue.sampler || !history_.OthersDrawFrom(queue.sampler, demand.client_id));
  });
}

bool FlowControl::IsFull(const BlockingQueue& queue, const Steps& steps) const {
  const Selector& selector = contents_.selector(queue.sampler);
  return counter_.Any(steps, [&](int64_t env, int64_t rows) { return selector.Protects(env, rows); });
}

bool FlowControl::HoldsAnAppend(const BlockingQueue& queue) const {
  return appends_.Any([&](const HeldAppend& append) { return IsFull(queue, append.steps); });
}

std::optional<size_t> FlowControl::FullQueue(const Steps& steps) const noexcept {
  const auto full = std::ranges::find_if(queues_, [&](const BlockingQueue& queue) { return IsFull(queue, steps); });
  return full != queues_.end() ? std::optional(full->sampler) : std::nullopt;
}

std::optional<size_t> FlowControl::FullQueue() const noexcept {
  std::optional<size_t> full;
  appends_.Any([&](const HeldAppend& append) { return (full = FullQueue(append.steps)).has_value(); });
  return full;
}

std::optional<size_t> FlowControl::DeadlockedQueue(const Demand& demand, const Leases& leases) const {
  if (appends_.empty() || leases.MayGainWriter() || !IsShort(demand)) return std::nullopt;
  // A queue with a learner of its own will make room, unless that learner is short of slices too.
  const auto is_stuck = [&](const BlockingQueue& queue) {
    const auto starves = [&](const Demand& other) { return other.sampler == queue.sampler && IsShort(other); };
    return queue.deliveries == 0 && (contents_.episodes().steps() < table_.min_steps || starves(demand) ||
                                     draws_.Any([&](const HeldDraw& draw) { return starves(draw.demand); }) ||
                                     (!demand.from_queue && !queue.ever_read));
  };
  std::set<uint64_t> stuck_writers;
  std::optional<size_t> full;
  for (const BlockingQueue& queue : queues_) {
    if (!is_stuck(queue)) continue;
    for (const HeldAppend* append = appends_.first(); append != nullptr; append = append->later) {
      if (!leases.Has(append->writer_id) || !IsFull(queue, append->steps)) continue;
      stuck_writers.insert(append->writer_id);
      full = queue.sampler;
    }
  }
  return std::ssize(stuck_writers) == leases.size() ? full : std::nullopt;
}

void FlowControl::BeginWait(HeldDraw& draw) {
  if (Tracks(draw.demand)) history_.BeginWait(draw.demand);
  draws_.PushBack(draw);
}

void FlowControl::EndWait(HeldDraw& draw) noexcept {
  draws_.Remove(draw);
  if (Tracks(draw.demand)) history_.EndWait(draw.demand);
}

int64_t FlowControl::BeginAppend(int64_t steps) noexcept {
  const int64_t counted = limiter_.HoldsAppends() ? 0 : steps;
  limiter_.BeginAppend(counted);
  return counted;
}

Limiter::Charge FlowControl::BeginDraw(const Demand& demand, int64_t slices) noexcept {
  for (BlockingQueue& queue : queues_) {
    if (demand.sampler != queue.sampler) continue;
    queue.ever_read = true;
    ++queue.deliveries;
  }
  const bool let_through = limiter_.HoldsDraws() && !demand.from_queue && FullQueue();
  return limiter_.BeginDraw(demand, demand.paced && !let_through ? slices : 0);
}

void FlowControl::EndDraw(const Demand& demand, const Limiter::Charge& charge, bool delivered) noexcept {
  for (BlockingQueue& queue : queues_) {
    if (demand.sampler == queue.sampler) --queue.deliveries;
  }
  limiter_.EndDraw(charge, delivered);
}

void FlowControl::NoteAnswer(const Demand& demand, bool served) {
  if (!Tracks(demand)) return;
  if (served) return history_.NoteServed(demand);
  history_.BeginWait(demand);
  history_.EndWait(demand);
}

void FlowControl::Reset() noexcept {
  limiter_.Reset();
  history_.Reset();
}

}  // namespace replayring
