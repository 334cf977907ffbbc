#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace replayring {

// Where a checkpoint says that a queue's slices stood, while the queue is loaded. The saved state of a row is the
// serial number of the queued slice that it starts, kNotReached if the queue had not come to the row, and otherwise 0.
class SavedPlaces {
 public:
  static constexpr double kNotReached = -1;

  // With `same_slices`, the queue has the settings that it was saved with. Otherwise it goes on from the first start
  // that it had not handed out.
  SavedPlaces(int64_t num_envs, bool same_slices) : rings_(num_envs), same_slices_(same_slices) {}

  // Nobody will ask about a start below `next_start` again.
  void ForgetBelow(int64_t env, int64_t next_start) noexcept {
    std::vector<Place>& places = rings_[env];
    if (const auto after = After(places, next_start); after != places.begin()) places.erase(places.begin(), after - 1);
  }

  // Takes the state of a ring's next rows.
  void Add(int64_t env, int64_t first_step, std::span<const double> state) {
    // So that only one ring at a time has room for a whole run of rows.
    rings_[std::exchange(last_env_, env)].shrink_to_fit();
    std::vector<Place>& places = rings_[env];
    for (int64_t step = first_step; const double row : state) {
      if (!places.empty() && places.back().serial == kAfterAll) return;
      if (row == kNotReached) places.push_back({step, kAfterAll});
      if (IsQueued(row)) places.push_back({step, static_cast<int64_t>(row)});
      ++step;
    }
  }

  static bool IsQueued(double state) { return state >= 1 && state < static_cast<double>(kAfterAll); }

  // A slice's serial number, or 0 if it had been handed out.
  int64_t SerialOf(int64_t env, int64_t start) const {
    const auto after = After(rings_[env], start);
    if (after == rings_[env].begin()) return 0;
    const Place& place = after[-1];
    if (place.serial == kAfterAll) return kAfterAll + start;
    return place.start == start || !same_slices_ ? place.serial : 0;
  }

 private:
  static constexpr int64_t kAfterAll = int64_t{1} << 62;

  struct Place {
    int64_t start;
    int64_t serial;
  };

  static std::vector<Place>::const_iterator After(const std::vector<Place>& places, int64_t start) {
    return std::ranges::upper_bound(places, start, {}, &Place::start);
  }

  std::vector<std::vector<Place>> rings_;
  const bool same_slices_;
  int64_t last_env_ = 0;
};

}  // namespace replayring
