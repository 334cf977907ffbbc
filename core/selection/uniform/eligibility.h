#pragma once

#include <algorithm>

#include "core/index/episode_index.h"
#include "core/request/start_rule.h"

namespace replayring {

// Which steps may start a slice or a transition under one rule, whose period is ignored.
//
// A start is eligible if it lies in its ring's [First, End), and none of the `inner_rows` rows from it on is the last
// of an episode.
class Eligibility {
 public:
  explicit Eligibility(const StartRule& rule)
      : length_(rule.length),
        history_(rule.history),
        pads_(rule.boundary == Boundary::kPad),
        inner_rows_(rule.transitions ? 1 : (rule.boundary == Boundary::kEpisode ? rule.length - 1 : 0)) {}

  int64_t inner_rows() const { return inner_rows_; }
  int64_t First(const RingExtent& ring) const { return history_ == 0 ? ring.oldest : ring.FirstWithHistory(history_); }
  // It never goes back, and the starts below it never become eligible later.
  int64_t End(const RingExtent& ring) const { return std::max(ring.head - length_ + 1, pads_ ? ring.open_start : 0); }

  // A ring's eligible starts, except for those that CountInWholeEpisodes() has.
  int64_t CountAtEdges(const RingExtent& ring) const {
    const auto between = [](int64_t begin, int64_t end) { return std::max<int64_t>(end - begin, 0); };
    const int64_t first = First(ring);
    if (inner_rows_ == 0) return between(first, End(ring));
    return between(first, ring.remnant_end - inner_rows_) + between(std::max(ring.open_start, first), End(ring));
  }

  int64_t CountInWholeEpisodes(const EpisodeIndex& index) const {
    return inner_rows_ == 0 ? 0 : index.whole_episodes().CountStarts(inner_rows_ + 1);
  }

  // Calls visit(begin, end) for the ranges of a ring's eligible starts from `from` on. Some may be empty.
  template <typename Visit>
  void ForEachRange(const EpisodeIndex& index, int64_t env, int64_t from, Visit visit) const {
    const RingExtent& ring = index.rings()[env];
    int64_t begin = std::max(from, First(ring));
    while (inner_rows_ > 0 && begin < ring.open_start) {
      const int64_t episode_end = index.ends().FindSet(env, begin, ring.open_start) + 1;
      visit(begin, episode_end - inner_rows_);
      begin = episode_end;
    }
    visit(begin, End(ring));
  }

 private:
  int64_t length_;
  int64_t history_;
  bool pads_;
  int64_t inner_rows_;
};

}  // namespace replayring
