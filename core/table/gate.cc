#include "core/table/gate.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"
#include "core/selection/uniform/uniform_selector.h"

namespace replayring {
namespace {

// Why a rule finds no start in a table that isn't empty.
std::string DescribeNoStart(const EpisodeIndex& episodes, const StartRule& rule) {
  StartRule unstacked = rule;
  unstacked.history = 0;
  if (UniformSelector::HasStart(episodes, unstacked)) {
    return fmt::format("every start has lost some of the {} before it to overwriting", Count(rule.history, "row"));
  }
  if (rule.transitions) {
    return fmt::format("no episode has {} steps yet, and none of 2 or more has ended", rule.length);
  }
  if (rule.boundary == Boundary::kEpisode) {
    return fmt::format(R"(no episode has {} steps yet (the longest has {}); use boundary="pad" or a shorter length)",
                       rule.length, episodes.LongestEpisode());
  }
  int64_t fullest = 0;
  for (const RingExtent& ring : episodes.rings()) fullest = std::max(fullest, ring.head - ring.oldest);
  return fmt::format("{}no environment has {} steps yet (the fullest has {})",
                     rule.boundary == Boundary::kPad ? "no episode has finished, and " : "", rule.length, fullest);
}

}  // namespace

Gate::Gate(const Table& table, const EpisodeIndex& episodes, const Samplers& samplers, const Leases& leases)
    : table_(table),
      episodes_(episodes),
      samplers_(samplers),
      leases_(leases),
      incoming_(table.num_envs),
      limiter_(table) {
  for (size_t i = 0; i < table.samplers.size(); ++i) {
    if (IsBlockingQueue(table.samplers[i])) blocking_queues_.push_back(i);
  }
}

void Gate::NoteLeasesChanged() {
  constexpr std::chrono::seconds kToStartAnActor(30);
  constexpr std::chrono::seconds kToReopenAWriter(1);
  newcomer_until_ = Clock::now();
  if (!leases_.all_leased()) newcomer_until_ += leases_.never_leased() > 0 ? kToStartAnActor : kToReopenAWriter;
}

void Gate::CountAppend(int64_t steps) {
  if (!limiter_.HoldsAppends()) limiter_.CountAppend(steps);
}

void Gate::Charge(const Demand& demand, int64_t slices) {
  const bool waved_through = limiter_.HoldsDraws() && !demand.from_queue && QueueHoldingAnAppend();
  if (demand.paced && !waved_through) limiter_.CountDraw(demand, slices);
}

void Gate::NoteDraw(const Demand& demand, bool served) {
  if (!Tracks(demand)) return;
  if (served) return history_.NoteServed(demand);
  history_.BeginWait(demand);
  history_.EndWait(demand);
}

void Gate::BeginWait(const Demand* demand) {
  demands_.push_back(demand);
  if (Tracks(*demand)) history_.BeginWait(*demand);
}

void Gate::EndWait(const Demand* demand) {
  std::erase(demands_, demand);
  if (Tracks(*demand)) history_.EndWait(*demand);
}

void Gate::Reset() {
  limiter_.Reset();
  history_.Reset();
}

bool Gate::IsShort(const Demand& demand) const {
  if (demand.least == 0) return false;
  if (episodes_.steps() < table_.min_steps) return true;
  if (demand.sampler) return !samplers_[*demand.sampler]->Has(demand.least);
  return !UniformSelector::HasStart(episodes_, demand.rule);
}

bool Gate::Holds(size_t blocking_queue, const Steps& steps) {
  return incoming_.Any(steps, [&](int64_t env, int64_t rows) { return queue(blocking_queue).IsFull(env, rows); });
}

std::optional<size_t> Gate::QueueHolding(const Steps& steps) {
  for (const size_t sampler : blocking_queues_) {
    if (Holds(sampler, steps)) return sampler;
  }
  return std::nullopt;
}

bool Gate::HoldsAnAppend(size_t blocking_queue) {
  return std::ranges::any_of(appends_,
                             [&](const WaitingAppend* append) { return Holds(blocking_queue, append->steps); });
}

std::optional<size_t> Gate::QueueHoldingAnAppend() {
  const auto full = std::ranges::find_if(blocking_queues_, [this](size_t sampler) { return HoldsAnAppend(sampler); });
  return full != blocking_queues_.end() ? std::optional(*full) : std::nullopt;
}

absl::Status Gate::CheckOwnSlices(const Steps& steps) const {
  if (!MayOverwriteOwnSlices(table_, steps.rows())) return absl::OkStatus();
  for (const size_t sampler : blocking_queues_) {
    if (!queue(sampler).OverwritesOwnSlices(steps)) continue;
    const StartRule rule = StartRule::Of(table_.samplers[sampler]);
    return InvalidArgument(
        "{}: this call would overwrite slices that it completes, before the queue could hand them out; up to {} of "
        "each environment at a time always fit the capacity of {}",
        Label(table_, table_.samplers[sampler]), Count(table_.capacity - rule.length - rule.history + 1, "step"),
        table_.capacity);
  }
  return absl::OkStatus();
}

bool Gate::AdmitsAppend(const Steps& steps) {
  if (QueueHolding(steps)) return false;
  return !limiter_.HoldsAppends() || history_.OnlyStarving([this](const Demand& demand) { return IsShort(demand); });
}

std::string Gate::WhyAppendWaits(const Steps& steps) {
  if (const std::optional<size_t> sampler = QueueHolding(steps)) {
    return fmt::format("{}: the queue is full, with {} that no learner has taken",
                       Label(table_, table_.samplers[*sampler]), Count(queue(*sampler).size(), "slice"));
  }
  return Label(table_) + ": " + limiter_.WhyAppendsWait();
}

// While a queue is full, no append can earn a draw until that queue's learner has made room. So that learner passes,
// and so does any other request that might be standing in its way.
bool Gate::LimiterAdmits(const Demand& demand) {
  if (!demand.paced || demand.least == 0 || !limiter_.HoldsDraws()) return true;
  return std::ranges::any_of(blocking_queues_, [&](size_t sampler) {
    return HoldsAnAppend(sampler) && (demand.sampler == sampler || !history_.OthersDrawFrom(sampler, demand.client_id));
  });
}

bool Gate::AdmitsDraw(const Demand& demand) {
  return episodes_.steps() >= table_.min_steps && !IsShort(demand) && LimiterAdmits(demand);
}

WaitReason Gate::HoldOn(const Demand& demand) const {
  if (episodes_.steps() < table_.min_steps) return WaitReason::kMinSteps;
  return IsShort(demand) ? WaitReason::kNoData : WaitReason::kSampleLimiter;
}

std::string Gate::WhyDrawWaits(const Demand& demand) {
  if (IsShort(demand) || !table_.limiter) {
    const std::optional<size_t> full = QueueHoldingAnAppend();
    if (!full) return DescribeShortage(demand);
    return fmt::format("{}; a writer waits for room in the full queue {}", DescribeShortage(demand),
                       Quote(table_.samplers[*full].name));
  }
  return Label(table_) + ": " + limiter_.WhyDrawsWait();
}

std::string Gate::DescribeShortage(const Demand& demand) const {
  const int64_t steps = episodes_.steps();
  if (steps < table_.min_steps) {
    return fmt::format("{}: has {}, and needs {} more to reach min_steps={}", Label(table_), Count(steps, "step"),
                       table_.min_steps - steps, table_.min_steps);
  }
  const Sampler* sampler = demand.sampler ? &table_.samplers[*demand.sampler] : nullptr;
  const std::string label = sampler != nullptr ? Label(table_, *sampler) : Label(table_);
  if (demand.sampler && demand.from_queue) {
    const int64_t queued = queue(*demand.sampler).size();
    return fmt::format("{}: has {} queued, {} short of the {} asked for", label, Count(queued, "slice"),
                       demand.least - queued, demand.least);
  }
  if (steps == 0) return label + ": is empty, so nothing is eligible until a writer appends";
  if (UniformSelector::HasStart(episodes_, demand.rule)) {
    return fmt::format("{}: nothing is eligible: every start{} has priority 0", label,
                       demand.rule.period > 1 ? " misses the period or" : "");
  }
  return label + ": " + DescribeNoStart(episodes_, demand.rule);
}

absl::Status Gate::CheckDeadlock(const Demand& demand) {
  if (appends_.empty() || Clock::now() < newcomer_until_ || !IsShort(demand)) return absl::OkStatus();
  // A queue with a learner of its own will make room, unless that learner is short of slices too.
  const auto is_stuck = [&](size_t sampler) {
    const auto starves = [&](const Demand* other) { return other->sampler == sampler && IsShort(*other); };
    return episodes_.steps() < table_.min_steps || starves(&demand) || std::ranges::any_of(demands_, starves) ||
           (!demand.from_queue && !queue(sampler).ever_read());
  };
  std::set<uint64_t> stuck_writers;
  const Sampler* full = nullptr;
  for (const size_t sampler : blocking_queues_) {
    for (const WaitingAppend* append : appends_) {
      if (!leases_.Has(append->writer_id) || !Holds(sampler, append->steps) || !is_stuck(sampler)) continue;
      stuck_writers.insert(append->writer_id);
      full = &table_.samplers[sampler];
    }
  }
  if (full == nullptr || std::ssize(stuck_writers) < leases_.size()) return absl::OkStatus();
  return FailedPrecondition(
      "{}, but every writer waits for room in the full queue {}; ask for less, or give the table a larger capacity",
      DescribeShortage(demand), Quote(full->name));
}

}  // namespace replayring
