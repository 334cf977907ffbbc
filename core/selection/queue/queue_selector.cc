#include "core/selection/queue/queue_selector.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

namespace replayring {
namespace {

// The saved state of the rows that the queue has not come to, and what their serial numbers count from on loading.
constexpr double kRowAhead = -1;
constexpr int64_t kSerialAhead = int64_t{1} << 62;

// The first start that still lacks some of its rows.
int64_t NextStart(const StartRule& rule, const RingExtent& extent) {
  const int64_t origin = rule.boundary == Boundary::kCross ? 0 : extent.open_start;
  return origin + RoundUp(std::max<int64_t>(extent.head - rule.length + 1 - origin, 0), rule.period);
}

// What Clear() took from a ring is no longer missed once the episode that was open then has ended.
void EndClearedEpisode(int64_t first_step, std::span<const uint8_t> flags, int64_t& cleared_below) {
  for (int64_t row = 0; row < std::ssize(flags) && first_step + row < cleared_below; ++row) {
    if (flags[row] != 0) cleared_below = first_step + row + 1;
  }
}

}  // namespace

int64_t QueueIndex::WorstCaseBytes(const Table& table, const Sampler& sampler) {
  constexpr int64_t kEmptyRingBytes = 768;  // Mostly the deque's first block.
  constexpr int64_t kSliceBytes = 57;       // A list node, and its place in a deque.
  return table.num_envs * (kEmptyRingBytes + StartRule::Of(sampler).MostStarts(table.capacity) * kSliceBytes);
}

void QueueIndex::Add(const NewRows& rows) {
  const RingExtent& extent = episodes_.rings()[rows.env];
  Ring& ring = rings_[rows.env];
  while (!ring.queued.empty() && ring.queued.front()->start < extent.FirstWithHistory(rule_.history)) {
    PopOldestOf(rows.env);
    ++dropped_;
  }
  const int64_t first_step = extent.head - std::ssize(rows.flags);
  EndClearedEpisode(first_step, rows.flags, ring.cleared_below);
  ring.cursor.FollowRows(rule_, first_step, rows.flags, [&](int64_t start) { Push(rows.env, start); });
}

int64_t QueueIndex::Microseconds() const {
  return std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - created_).count();
}

std::vector<float> QueueIndex::Ages(int64_t count) const {
  const int64_t now = Microseconds();
  std::vector<float> ages(std::min(count, size()));
  for (auto slice = order_.begin(); float& age : ages) age = static_cast<float>(now - (slice++)->serial) / 1e6F;
  return ages;
}

void QueueIndex::Interrupt(int64_t env) {
  CatchUpWithClock();
  rings_[env].cleared_below = std::min(rings_[env].cleared_below, episodes_.rings()[env].head);
  rings_[env].cursor.EndEpisode(rule_, episodes_.rings()[env].head, [&](int64_t start) { Push(env, start); });
}

void QueueIndex::Clear() {
  order_.clear();
  for (size_t env = 0; env < rings_.size(); ++env) {
    const RingExtent& extent = episodes_.rings()[env];
    rings_[env].queued.clear();
    rings_[env].cleared_below = extent.head + (extent.open_start < extent.head ? rule_.history : 0);
  }
}

void QueueIndex::Push(int64_t env, int64_t start) {
  Ring& ring = rings_[env];
  const int64_t serial = loading_ ? SavedSerial(env, start) : ++last_serial_;
  if (serial == 0) return;
  if (start >= episodes_.rings()[env].FirstWithHistory(rule_.history)) {
    ring.queued.push_back(order_.insert(order_.end(), {env, start, serial}));
  } else if (start >= ring.cleared_below) {
    ++dropped_;
  }
}

void QueueIndex::SaveRows(int64_t env, int64_t first_step, std::span<double> state) {
  const int64_t ahead = std::max(NextStart(rule_, episodes_.rings()[env]), rings_[env].cleared_below);
  for (int64_t step = first_step; double& row : state) row = step++ >= ahead ? kRowAhead : 0;
  const auto& queued = rings_[env].queued;
  auto slice = std::ranges::lower_bound(queued, first_step, {}, [](const auto& each) { return each->start; });
  for (; slice != queued.end() && (*slice)->start - first_step < std::ssize(state); ++slice) {
    state[(*slice)->start - first_step] = static_cast<double>((*slice)->serial);
  }
}

void QueueIndex::BeginLoad(const Sampler* saved, int64_t dropped) {
  loading_ = true;
  dropped_ = dropped;
  if (saved != nullptr) saved_.resize(rings_.size());
}

void QueueIndex::LoadRows(int64_t env, int64_t first_step, std::span<const std::byte> state) {
  std::vector<Slice>& saved = saved_[env];
  for (int64_t row = std::ssize(state) / int64_t{sizeof(double)}; row-- > 0;) {
    double serial = 0;
    std::memcpy(&serial, &state[row * sizeof(double)], sizeof(double));
    if (serial == kRowAhead) {
      saved.assign(1, {env, first_step + row, kSerialAhead});
    } else if (serial >= 1 && serial < static_cast<double>(kSerialAhead)) {
      saved.push_back({env, first_step + row, static_cast<int64_t>(serial)});
    }
  }
}

void QueueIndex::StartRing(int64_t env) {
  const RingExtent& extent = episodes_.rings()[env];
  Ring& ring = rings_[env];
  ring.cursor.StartAt(rule_, extent.head, extent.open_start);
  // Of the starts whose history is not loaded, it misses only those that it had queued or not yet come to.
  ring.cleared_below = extent.head + (extent.open_start < extent.head ? rule_.history : 0);
  if (saved_.empty() || saved_[env].empty()) return;
  ring.cleared_below = std::min(ring.cleared_below, saved_[env].back().start);
  dropped_ += std::ranges::count_if(
      saved_[env], [&](const Slice& slice) { return slice.start < extent.oldest && slice.serial != kSerialAhead; });
}

int64_t QueueIndex::SavedSerial(int64_t env, int64_t start) const {
  if (saved_.empty()) return start + 1;
  const auto before = std::ranges::lower_bound(saved_[env], start, std::greater(), &Slice::start);
  if (before == saved_[env].end()) return 0;
  return before->serial == kSerialAhead ? kSerialAhead + start : before->serial;
}

void QueueIndex::EndLoad() {
  // A ring's slices must stay in the order of their starts, whatever the file says.
  for (Ring& ring : rings_) {
    for (int64_t serial = 0; const auto& slice : ring.queued) slice->serial = serial = std::max(serial, slice->serial);
  }
  order_.sort([](const Slice& a, const Slice& b) { return a.serial < b.serial; });
  for (Slice& slice : order_) slice.serial = ++last_serial_;
  loading_ = false;
  saved_ = {};
}

void QueueIndex::PopOldestOf(int64_t env) {
  order_.erase(rings_[env].queued.front());
  rings_[env].queued.pop_front();
}

void QueueIndex::Select(Random& /*random*/, Selection& selection) {
  const size_t count = std::min(selection.starts.size(), order_.size());
  selection = {selection.envs.first(count), selection.starts.first(count), {}, 1, 1};
  for (size_t i = 0; i < count; ++i) {
    selection.envs[i] = order_.front().env;
    selection.starts[i] = order_.front().start;
    PopOldestOf(selection.envs[i]);
  }
  ever_read_ = true;
}

bool QueueIndex::Overwrites(int64_t env, int64_t rows, int64_t start) const {
  const RingExtent& extent = episodes_.rings()[env];
  return extent.head + rows - capacity_ > std::max(extent.oldest, start - rule_.history);
}

bool QueueIndex::OverwritesOwnSlices(const Steps& steps) const {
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
    if (trial.first_start && Overwrites(env, trial.rows, *trial.first_start)) return true;
  }
  return false;
}

}  // namespace replayring
