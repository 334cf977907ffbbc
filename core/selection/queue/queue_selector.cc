#include "core/selection/queue/queue_selector.h"

#include <algorithm>
#include <unordered_map>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"

namespace replayring {

namespace {

// The first start that still lacks some of its rows.
int64_t NextStart(const StartRule& rule, const RingExtent& extent) {
  const int64_t origin = rule.boundary == Boundary::kCross ? 0 : extent.open_start;
  return origin + RoundUp(std::max<int64_t>(extent.head - rule.length + 1 - origin, 0), rule.period);
}

// For a ring that is empty: the first start that will have all of its rows, with its history.
int64_t FirstCompleteStart(const StartRule& rule, const RingExtent& extent) {
  return extent.head + (extent.has_open_episode() ? rule.history : 0);
}

// What Clear() took from a ring is no longer missed once the episode that was open then has ended.
void EndClearedEpisode(int64_t first_step, std::span<const uint8_t> flags, int64_t& cleared_below) {
  for (int64_t row = 0; row < std::ssize(flags) && first_step + row < cleared_below; ++row) {
    if (flags[row] != 0) cleared_below = first_step + row + 1;
  }
}

}  // namespace

std::unique_ptr<Selector> MakeQueueSelector(const Sampler& sampler, const SelectorContext& context) {
  if (!std::holds_alternative<Queue>(sampler.kind)) return nullptr;
  return std::make_unique<QueueSelector>(sampler, context);
}

QueueSelector::QueueSelector(const Sampler& sampler, const SelectorContext& context)
    : table_(context.table),
      sampler_(sampler),
      rule_(StartRule::Of(sampler)),
      blocks_(IsBlockingQueue(sampler)),
      episodes_(context.episodes),
      queue_(table_.num_envs, rule_.MostStarts(context.storage.shape().rows), context.arena) {
  context.arena.Reserve(rings_, table_.num_envs);
  context.arena.Reserve(unsaved_, table_.num_envs, Arena::Region::kSmallPages);
}

int64_t QueueSelector::Microseconds() const {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - created_).count();
}

void QueueSelector::Add(const NewRows& rows) noexcept {
  const int64_t env = rows.env;
  const int64_t first = episodes_.rings()[env].FirstWithHistory(rule_.history);
  for (const SliceQueue::Slice* oldest = nullptr; (oldest = queue_.Oldest(env)) != nullptr && oldest->start < first;) {
    // One that is on its way to a learner is lost only if it comes back.
    if (oldest->state == SliceQueue::kQueued) ++dropped_;
    queue_.DropOldest(env);
  }
  Ring& ring = rings_[env];
  EndClearedEpisode(rows.before.head, rows.flags, ring.cleared_below);
  ring.cursor.FollowRows(rule_, rows.before.head, rows.flags, [&](int64_t start) { Push(env, start); });
  if (saved_) saved_->ForgetBelow(env, rows.before.head + std::ssize(rows.flags) - rule_.length);
}

void QueueSelector::Interrupt(int64_t env, const RingExtent& before) noexcept {
  BeginCall();
  rings_[env].cleared_below = std::min(rings_[env].cleared_below, before.head);
  rings_[env].cursor.EndEpisode(rule_, before.head, [&](int64_t start) { Push(env, start); });
}

void QueueSelector::Push(int64_t env, int64_t start) {
  const int64_t serial = saved_ ? saved_->SerialOf(env, start) : (loading_ ? start + 1 : ++last_serial_);
  if (serial == 0) return;
  if (start >= episodes_.rings()[env].FirstWithHistory(rule_.history)) {
    queue_.PushBack(env, start, serial);
  } else if (start >= rings_[env].cleared_below) {
    ++dropped_;
  }
}

void QueueSelector::Clear() noexcept {
  queue_.Clear();
  for (int64_t env = 0; env < table_.num_envs; ++env)
    rings_[env].cleared_below = FirstCompleteStart(rule_, episodes_.rings()[env]);
}

bool QueueSelector::Overwrites(int64_t env, int64_t rows, int64_t start) const {
  const RingExtent& extent = episodes_.rings()[env];
  return extent.head + rows - table_.capacity > std::max(extent.oldest, start - rule_.history);
}

bool QueueSelector::Protects(int64_t env, int64_t rows) const noexcept {
  const SliceQueue::Slice* const oldest = queue_.Oldest(env);
  return oldest != nullptr && Overwrites(env, rows, oldest->start);
}

absl::Status QueueSelector::CheckAppend(const Steps& steps) const {
  const int64_t always_fit = table_.capacity - rule_.length - rule_.history + 1;
  if (steps.rows() <= always_fit) return absl::OkStatus();
  struct Trial {
    StartCursor cursor;
    int64_t cleared_below;
    int64_t rows = 0;
    std::optional<int64_t> first_start = {};
  };
  std::unordered_map<int64_t, Trial> trials;
  const uint8_t* flags = steps.flags.data<uint8_t>();
  for (size_t run = 0; run < steps.envs.size(); flags += steps.lengths[run++]) {
    const int64_t env = steps.envs[run];
    const RingExtent& extent = episodes_.rings()[env];
    Trial& trial = trials.try_emplace(env, Trial{rings_[env].cursor, rings_[env].cleared_below}).first->second;
    const std::span<const uint8_t> run_flags(flags, steps.lengths[run]);
    EndClearedEpisode(extent.head + trial.rows, run_flags, trial.cleared_below);
    trial.cursor.FollowRows(rule_, extent.head + trial.rows, run_flags, [&](int64_t start) {
      if (!trial.first_start && start >= trial.cleared_below) trial.first_start = start;
    });
    trial.rows += steps.lengths[run];
    if (trial.first_start && Overwrites(env, trial.rows, *trial.first_start)) {
      return InvalidArgument(
          "{}: this call would overwrite slices that it completes, before the queue could hand them out; up to {} of "
          "each environment at a time always fit the capacity of {}",
          Label(table_, sampler_), replayring::Count(always_fit, "step"), table_.capacity);
    }
  }
  return absl::OkStatus();
}

// Each slice is certain to come, so it has the whole weight.
Selector::Supply QueueSelector::Count(const StartRule& /*rule*/) noexcept {
  const auto size = static_cast<double>(queue_.size());
  return {size, size};
}

void QueueSelector::Select(const StartRule& /*rule*/, Random& /*random*/, Selection& selection) {
  const size_t count = std::min<size_t>(selection.starts.size(), queue_.size());
  selection.envs = selection.envs.first(count);
  selection.starts = selection.starts.first(count);
  selection.probability = selection.least_probability = 1;
  for (size_t i = 0; i < count; ++i) {
    const SliceQueue::Slice& slice = queue_.Deliver();
    selection.envs[i] = queue_.EnvOf(slice);
    selection.starts[i] = slice.start;
  }
}

void QueueSelector::Confirm(const NamedSlices& slices) noexcept {
  for (size_t i = 0; i < slices.envs.size(); ++i) {
    SliceQueue::Slice* const slice = queue_.Find(slices.envs[i], slices.starts[i]);
    if (slice != nullptr) queue_.Confirm(slices.envs[i], *slice, confirmed_state_);
  }
}

void QueueSelector::TakeBack(const NamedSlices& slices) noexcept {
  SliceQueue::Slice* previous = nullptr;
  for (size_t i = 0; i < slices.envs.size(); ++i) {
    if (SliceQueue::Slice* const slice = queue_.Find(slices.envs[i], slices.starts[i])) {
      queue_.TakeBack(*slice, std::exchange(previous, slice));
    } else if (slices.starts[i] >= rings_[slices.envs[i]].cleared_below) {
      ++dropped_;
    }
  }
}

std::vector<float> QueueSelector::Ages(int64_t count) const {
  const int64_t now = Microseconds();
  std::vector<float> ages(std::min(count, queue_.size()));
  for (const SliceQueue::Slice* slice = queue_.first(); float& age : ages) {
    age = static_cast<float>(now - slice->serial) / 1e6F;
    slice = slice->later;
  }
  return ages;
}

void QueueSelector::BeginSave() noexcept {
  ++confirmed_state_;
  for (int64_t env = 0; env < table_.num_envs; ++env) {
    unsaved_[env] = {queue_.range(env), std::max(NextStart(rule_, episodes_.rings()[env]), rings_[env].cleared_below)};
  }
}

void QueueSelector::SaveRows(int64_t env, int64_t first_step, std::span<double> state) {
  auto& [slices, not_reached_from] = unsaved_[env];
  for (int64_t step = first_step; double& row : state) row = step++ >= not_reached_from ? SavedPlaces::kNotReached : 0;
  for (; slices.front < slices.back; ++slices.front) {
    const SliceQueue::Slice& slice = queue_.at(env, slices.front);
    if (slice.start - first_step >= std::ssize(state)) break;
    if (slice.state <= SliceQueue::kDelivered || slice.state == confirmed_state_) {
      state[slice.start - first_step] = static_cast<double>(slice.serial);
    }
  }
}

void QueueSelector::BeginLoad(const Sampler* saved, int64_t dropped) {
  loading_ = true;
  dropped_ = dropped;
  if (saved != nullptr) saved_.emplace(table_.num_envs, StartRule::Of(*saved) == rule_);
  for (Ring& ring : rings_) ring.cleared_below = kHugeSize * 2;
}

void QueueSelector::StartRing(int64_t env) {
  const RingExtent& extent = episodes_.rings()[env];
  rings_[env].cursor.StartAt(rule_, extent.head, extent.open_start);
  rings_[env].cleared_below = std::min(rings_[env].cleared_below, FirstCompleteStart(rule_, extent));
}

void QueueSelector::LoadRows(int64_t env, int64_t first_step, std::span<const double> state) {
  const int64_t oldest = episodes_.rings()[env].oldest;
  for (int64_t step = first_step; const double row : state) {
    // Of the starts whose rows are not all loaded, the queue misses those that it had queued or not yet come to.
    if (row != 0) rings_[env].cleared_below = std::min(rings_[env].cleared_below, step);
    if (step++ < oldest && SavedPlaces::IsQueued(row)) ++dropped_;
  }
  if (!saved_) return;
  saved_->Add(env, first_step, state);
  saved_->ForgetBelow(env, oldest);
}

void QueueSelector::EndLoad() {
  queue_.Reorder();
  for (SliceQueue::Slice* slice = queue_.first(); slice != nullptr; slice = slice->later)
    slice->serial = ++last_serial_;
  loading_ = false;
  saved_.reset();
}

}  // namespace replayring
