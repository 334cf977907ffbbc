#pragma once

#include <deque>
#include <vector>

#include "core/selection/selector.h"
#include "core/selection/uniform/eligibility.h"
#include "core/selection/uniform/ranked_starts.h"

namespace replayring {

// Draws every eligible start with the same chance. A batch depends only on what is stored and on the seed.
//
// It picks a ring and a place in it at random, and tries again unless an eligible start is there. Where too few tries
// would succeed, it picks a rank among the eligible starts instead. Their exact count decides between the two ways.
//
// It keeps that count up to date for the last few rules that it was asked about, so a draw doesn't depend on the number
// of rings. The first draw under a rule looks at each ring once, and the first one by rank reads a bit for each step.
class UniformSelector final : public Selector {
 public:
  static constexpr size_t kMostRules = 6;
  // A draw goes by rank if a start would need more tries than this on average.
  static constexpr int64_t kMostTries = 8;

  UniformSelector(const RingShape& shape, const EpisodeIndex& episodes, Executor& executor, Arena& arena);

  void Add(const NewRows& rows) noexcept override {
    if (!rules_.empty()) Follow(rows.env, rows.before);
  }
  void Interrupt(int64_t env, const RingExtent& before) noexcept override { Follow(env, before); }
  void BeginCall() noexcept override;
  void Clear() noexcept override { rules_.clear(); }

  Supply Count(const StartRule& rule) noexcept override;
  void Select(const StartRule& rule, Random& random, Selection& selection) override;

 private:
  struct FollowedRule {
    StartRule rule;
    Eligibility eligibility;
    int64_t starts_at_edges = 0;
    RankedStarts* ranked = nullptr;  // Null until a draw needs it.
    int64_t last_used = 0;           // The value of `changes_` then.
  };

  FollowedRule& Find(const StartRule& rule);
  int64_t CountStarts(const FollowedRule& followed) const;
  void Follow(int64_t env, const RingExtent& before);
  const RankedStarts& Rank(FollowedRule& followed);

  const EpisodeIndex& episodes_;
  Executor& executor_;
  std::vector<FollowedRule> rules_;  // The most recently used is first.
  std::deque<RankedStarts> rankings_;
  int64_t changes_ = 0;  // How often a ring has changed.
};

}  // namespace replayring
