#include "core/index/length_counts.h"

#include <algorithm>
#include <ranges>

namespace replayring {

void LengthCounts::Add(int64_t length, int64_t episodes) {
  const auto add_to = [&](Sums& sums) { sums = {sums.episodes + episodes, sums.rows + episodes * length}; };
  for (int64_t node = length; node < std::ssize(nodes_); node += node & -node) add_to(nodes_[node]);
  add_to(total_);
  longest_ever_ = std::max(longest_ever_, length);
}

void LengthCounts::Clear() {
  std::ranges::fill(nodes_.first(longest_ever_), Sums());
  for (int64_t node = longest_ever_; node > 0 && node < std::ssize(nodes_); node += node & -node) nodes_[node] = {};
  total_ = {};
  longest_ever_ = 0;
}

LengthCounts::Sums LengthCounts::AtLeast(int64_t length) const {
  Sums sums = total_;
  for (int64_t node = std::min(length - 1, longest_ever_); node > 0; node -= node & -node) {
    sums = {sums.episodes - nodes_[node].episodes, sums.rows - nodes_[node].rows};
  }
  return sums;
}

int64_t LengthCounts::CountStarts(int64_t slice_length) const {
  const Sums sums = AtLeast(slice_length);
  return sums.rows - (slice_length - 1) * sums.episodes;
}

int64_t LengthCounts::Longest() const {
  const auto lengths = std::views::iota(0, static_cast<int32_t>(longest_ever_));
  return std::ranges::partition_point(lengths, [&](int64_t rows) { return AtLeast(rows + 1).episodes > 0; }) -
         lengths.begin();
}

}  // namespace replayring
