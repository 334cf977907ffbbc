#include "core/selection/uniform/uniform_selector.h"

#include "core/selection/uniform/rejection.h"

namespace replayring {

UniformSelector::UniformSelector(const RingShape& shape, const EpisodeIndex& episodes, Executor& executor, Arena& arena)
    : episodes_(episodes), executor_(executor) {
  rules_.reserve(kMostRules);
  for (size_t i = 0; i < kMostRules; ++i) rankings_.emplace_back(shape.num_envs, shape.capacity, arena);
}

UniformSelector::FollowedRule& UniformSelector::Find(const StartRule& rule) {
  auto found = std::ranges::find(rules_, rule, &FollowedRule::rule);
  if (found == rules_.end()) {
    if (rules_.size() == kMostRules) rules_.pop_back();
    found = rules_.insert(rules_.end(), {rule, Eligibility(rule)});
    for (const RingExtent& ring : episodes_.rings().first(episodes_.used_envs())) {
      found->starts_at_edges += found->eligibility.CountAtEdges(ring);
    }
  }
  std::rotate(rules_.begin(), found, found + 1);
  rules_.front().last_used = changes_;
  return rules_.front();
}

// Appends stop paying for a rule once they have paid several times what it would cost to take it up again.
void UniformSelector::BeginCall() noexcept {
  constexpr int64_t kTimes = 16;
  if (rules_.empty()) return;
  const FollowedRule& stalest = rules_.back();
  const int64_t cost =
      episodes_.used_envs() + (stalest.ranked != nullptr ? episodes_.steps() / RingBits::kWordBits : 0);
  if (changes_ - stalest.last_used > kTimes * cost) rules_.pop_back();
}

void UniformSelector::Follow(int64_t env, const RingExtent& before) {
  const RingExtent& ring = episodes_.rings()[env];
  ++changes_;
  for (FollowedRule& followed : rules_) {
    const Eligibility& eligibility = followed.eligibility;
    followed.starts_at_edges += eligibility.CountAtEdges(ring) - eligibility.CountAtEdges(before);
    if (followed.ranked == nullptr) continue;
    followed.ranked->Assign(env, eligibility.First(before), std::min(eligibility.First(ring), before.head), false);
    eligibility.ForEachRange(episodes_, env, eligibility.End(before),
                             [&](int64_t begin, int64_t end) { followed.ranked->Assign(env, begin, end, true); });
  }
}

const RankedStarts& UniformSelector::Rank(FollowedRule& followed) {
  if (followed.ranked != nullptr) return *followed.ranked;
  RankedStarts& ranked = *std::ranges::find_if(rankings_, [&](const RankedStarts& each) {
    return std::ranges::count(rules_, &each, &FollowedRule::ranked) == 0;
  });
  ranked.Clear();
  for (int64_t env = 0; env < episodes_.used_envs(); ++env) {
    followed.eligibility.ForEachRange(episodes_, env, 0,
                                      [&](int64_t begin, int64_t end) { ranked.Assign(env, begin, end, true); });
  }
  return *(followed.ranked = &ranked);
}

int64_t UniformSelector::CountStarts(const FollowedRule& followed) const {
  return followed.starts_at_edges + followed.eligibility.CountInWholeEpisodes(episodes_);
}

Selector::Supply UniformSelector::Count(const StartRule& rule) noexcept {
  return {static_cast<double>(CountStarts(Find(rule))), 1};
}

void UniformSelector::Select(const StartRule& rule, Random& random, Selection& selection) {
  FollowedRule& followed = Find(rule);
  const int64_t eligible = CountStarts(followed);
  selection.probability = selection.least_probability = 1 / static_cast<double>(eligible);
  if (eligible * kMostTries >= episodes_.used_envs() * episodes_.fullest()) {
    return DrawByRejection(episodes_, followed.eligibility, eligible, random.Next(), executor_, selection);
  }
  for (int64_t& rank : selection.starts) rank = static_cast<int64_t>(random.Below(eligible));
  Rank(followed).Find(episodes_.rings(), selection.envs, selection.starts);
}

}  // namespace replayring
