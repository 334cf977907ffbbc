#include "core/selection/queue/slice_queue.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <tuple>
#include <vector>

namespace replayring {

SliceQueue::SliceQueue(int64_t num_envs, int64_t per_ring, Arena& arena) : per_ring_(per_ring) {
  arena.Reserve(slices_, num_envs * per_ring);
  arena.Reserve(ranges_, num_envs);
}

SliceQueue::Slice* SliceQueue::Find(int64_t env, int64_t start) const {
  const auto [front, back] = ranges_[env];
  if (front < back && at(env, front).start == start) return &at(env, front);  // Slices are mostly confirmed in order.
  const auto offsets = std::views::iota(0, static_cast<int32_t>(back - front));
  const auto found = std::ranges::lower_bound(
      offsets, start, {}, [&, first = front](int32_t offset) { return at(env, first + offset).start; });
  return found != offsets.end() && at(env, front + *found).start == start ? &at(env, front + *found) : nullptr;
}

void SliceQueue::PushBack(int64_t env, int64_t start, int64_t serial) {
  queued_.PushBack(at(env, ranges_[env].back++) = {{}, start, serial, kQueued});
  ++size_;
}

SliceQueue::Slice& SliceQueue::Deliver() {
  Slice& slice = *queued_.first();
  queued_.Remove(slice);
  --size_;
  slice.state = kDelivered;
  return slice;
}

void SliceQueue::Confirm(int64_t env, Slice& delivered, int64_t state) {
  delivered.state = state;
  SkipConfirmed(env);
}

void SliceQueue::TakeBack(Slice& delivered, Slice* after) {
  Slice* later = after != nullptr ? after : queued_.first();
  while (later != nullptr && later->serial < delivered.serial) later = later->later;
  queued_.InsertBefore(later, delivered);
  ++size_;
  delivered.state = kQueued;
}

void SliceQueue::DropOldest(int64_t env) {
  if (Slice& slice = at(env, ranges_[env].front++); slice.state == kQueued) {
    queued_.Remove(slice);
    --size_;
  }
  SkipConfirmed(env);
}

void SliceQueue::SkipConfirmed(int64_t env) {
  Range& range = ranges_[env];
  while (range.front < range.back && at(env, range.front).state > kDelivered) ++range.front;
}

void SliceQueue::Clear() {
  for (Range& range : ranges_) range.front = range.back;
  queued_ = {};
  size_ = 0;
}

void SliceQueue::Reorder() {
  using Next = std::tuple<int64_t, int64_t, int64_t>;  // A ring's next slice: its serial, its environment, its number.
  std::priority_queue<Next, std::vector<Next>, std::greater<>> heap;
  const auto offer = [&](int64_t env, int64_t number) {
    if (number < ranges_[env].back) heap.emplace(at(env, number).serial, env, number);
  };
  for (int64_t env = 0; env < std::ssize(ranges_); ++env) offer(env, ranges_[env].front);
  queued_ = {};
  while (!heap.empty()) {
    const auto [serial, env, number] = heap.top();
    heap.pop();
    queued_.PushBack(at(env, number));
    offer(env, number + 1);
  }
}

}  // namespace replayring
