#pragma once

#include <cstdint>
#include <span>

#include "core/base/divider.h"
#include "core/base/intrusive_list.h"
#include "core/memory/arena.h"

namespace replayring {

// The slices of a queue, in two orders: each ring's by their starts, and the queued ones of all rings by their serial
// numbers. Only Reorder() allocates. Not thread-safe.
class SliceQueue {
 public:
  // Any higher state means that a learner has confirmed the slice.
  static constexpr int64_t kQueued = 0;
  static constexpr int64_t kDelivered = 1;

  struct Slice : IntrusiveList<Slice>::Link {
    int64_t start;
    int64_t serial;
    int64_t state;
  };

  // A ring's slices are numbered as they come. Those from `front` to `back` are kept, and the first of them is never a
  // confirmed one.
  struct Range {
    int64_t front;
    int64_t back;
  };

  // A slice stays readable by its number until `per_ring` more have come to its ring.
  SliceQueue(int64_t num_envs, int64_t per_ring, Arena& arena);

  // How many slices are queued.
  int64_t size() const { return size_; }
  // The next slice to hand out, or null.
  Slice* first() const { return queued_.first(); }
  const Range& range(int64_t env) const { return ranges_[env]; }
  Slice& at(int64_t env, int64_t number) const {
    return slices_[env * per_ring_.divisor() + per_ring_.Divide(number).remainder];
  }
  int64_t EnvOf(const Slice& slice) const { return per_ring_.Divide(&slice - slices_.data()).quotient; }
  // A ring's oldest slice that is queued or delivered, or null.
  Slice* Oldest(int64_t env) const {
    return ranges_[env].front < ranges_[env].back ? &at(env, ranges_[env].front) : nullptr;
  }
  // Null unless the ring still keeps a slice with that start.
  Slice* Find(int64_t env, int64_t start) const;

  // `start` is above those of the ring's other slices.
  void PushBack(int64_t env, int64_t start, int64_t serial);
  // Takes the first slice off the queue. Its ring keeps it.
  Slice& Deliver();
  void Confirm(int64_t env, Slice& delivered, int64_t state);
  // Queues a delivered slice again, by its serial number. The search begins at `after`, or at the front if that is
  // null.
  void TakeBack(Slice& delivered, Slice* after);
  void DropOldest(int64_t env);
  void Clear();

  // For slices that were pushed in another order than that of their serial numbers, and are all queued. It sorts them,
  // except that each ring's stay in the order of their starts.
  void Reorder();

 private:
  void SkipConfirmed(int64_t env);

  const Divider per_ring_;
  std::span<Slice> slices_;
  std::span<Range> ranges_;
  IntrusiveList<Slice> queued_;
  int64_t size_ = 0;
};

}  // namespace replayring
