#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace replayring {

// Counts values by the first bound that they don't exceed. Not thread-safe.
class Histogram {
 public:
  // `bounds` ascend, and outlive it.
  explicit Histogram(std::span<const double> bounds) : bounds_(bounds), counts_(bounds.size() + 1) {}

  void Add(double value, int64_t times = 1) {
    counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()] += times;
    sum_ += value * static_cast<double>(times);
  }

  std::span<const double> bounds() const { return bounds_; }
  // One for each bound, and a last one for the values above them all.
  std::span<const int64_t> counts() const { return counts_; }
  int64_t count() const { return std::reduce(counts_.begin(), counts_.end()); }
  double sum() const { return sum_; }

 private:
  std::span<const double> bounds_;
  std::vector<int64_t> counts_;
  double sum_ = 0;
};

}  // namespace replayring
