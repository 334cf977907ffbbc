#include "client/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>

#include "core/base/sizes.h"

namespace replayring {
namespace {

// A stride that may be taken from 0 to `times` times.
struct Hop {
  int64_t stride;
  int64_t times;
};
using Hops = absl::InlinedVector<Hop, 14>;

// Adds the hops that lead from the array's lowest byte to each of its other bytes, and returns that byte's address.
intptr_t AddHops(const Array& array, Hops& hops) {
  auto lowest = reinterpret_cast<intptr_t>(array.bytes());
  hops.push_back({1, DTypeSize(array.dtype()) - 1});
  for (size_t axis = 0; axis < array.rank(); ++axis) {
    const Hop hop{std::abs(array.strides()[axis]), array.shape()[axis] - 1};
    if (hop.times > 0) hops.push_back(hop);
    if (array.strides()[axis] < 0) lowest -= hop.stride * hop.times;
  }
  return lowest;
}

int64_t Reach(std::span<const Hop> hops) {
  return std::accumulate(hops.begin(), hops.end(), int64_t{0},
                         [](int64_t sum, const Hop& hop) { return sum + hop.stride * hop.times; });
}

// Sorts the hops from the shortest up, and folds each into a shorter one that can fill the gaps between its landings.
Hops Simplify(Hops hops) {
  std::ranges::sort(hops, {}, &Hop::stride);
  Hops fewer;
  for (const Hop& hop : hops) {
    if (hop.stride == 0) continue;
    Hop* const last = fewer.empty() ? nullptr : &fewer.back();
    if (last != nullptr && hop.stride % last->stride == 0 && hop.stride / last->stride <= last->times + 1) {
      last->times += hop.stride / last->stride * hop.times;
    } else {
      fewer.push_back(hop);
    }
  }
  return fewer;
}

// Whether the hops can add up to `distance`. It says yes once `tries` are used up.
bool MayCover(std::span<const Hop> hops, int64_t distance, int64_t& tries) {
  if (hops.empty()) return distance == 0;
  const Hop longest = hops.back();
  const std::span<const Hop> shorter = hops.first(hops.size() - 1);
  const int64_t least = DivideUp(std::max<int64_t>(distance - Reach(shorter), 0), longest.stride);
  for (int64_t times = least; times <= std::min(longest.times, distance / longest.stride); ++times) {
    --tries;
    if (tries < 0 || MayCover(shorter, distance - times * longest.stride, tries)) return true;
  }
  return false;
}

}  // namespace

bool MayOverlapItself(const Array& array) {
  Hops hops;
  AddHops(array, hops);
  std::sort(hops.begin() + 1, hops.end(), [](const Hop& a, const Hop& b) { return a.stride < b.stride; });
  for (size_t i = 1; i < hops.size(); ++i) {
    if (hops[i].stride <= Reach(std::span(hops).first(i))) return array.size() > 0;
  }
  return false;
}

// A byte is in both if hops up from the first array's lowest byte meet hops down from the second one's highest.
bool MayOverlap(const Array& first, const Array& second) {
  if (first.size() == 0 || second.size() == 0 || first.gpu() != second.gpu()) return false;
  Hops hops;
  const intptr_t lowest_of_second = AddHops(second, hops);
  const intptr_t highest_of_second = lowest_of_second + Reach(hops);
  const int64_t distance = highest_of_second - AddHops(first, hops);
  int64_t tries = int64_t{1} << 22;
  return distance >= 0 && distance <= Reach(hops) && MayCover(Simplify(std::move(hops)), distance, tries);
}

}  // namespace replayring
