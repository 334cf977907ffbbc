#include "core/selection/uniform/uniform_selector.h"

#include <array>

#include "core/request/step_flags.h"

namespace replayring {

UniformSelector::UniformSelector(const RingShape& shape, const EpisodeIndex& episodes, Arena& arena)
    : episodes_(episodes) {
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
    return DrawByRejection(followed.eligibility, eligible, random, selection);
  }
  for (int64_t& rank : selection.starts) rank = static_cast<int64_t>(random.Below(eligible));
  Rank(followed).Find(episodes_.rings(), selection.envs, selection.starts);
}

// The batch is the first tries that succeed. They are made a block at a time, so that their cache misses overlap.
void UniformSelector::DrawByRejection(const Eligibility& eligibility, int64_t eligible, Random& random,
                                      Selection& selection) const {
  constexpr int64_t kBlock = 128;
  struct Try {
    int64_t env;
    int64_t step;
  };
  std::array<Try, kBlock> tries;
  // These copies stay in registers.
  const Eligibility rule = eligibility;
  const RingBits ends = episodes_.ends();
  const Divider fullest(episodes_.fullest());
  const RingExtent* const rings = episodes_.rings().data();
  const int64_t places = episodes_.used_envs() * episodes_.fullest();
  const int64_t inner = rule.inner_rows();
  const int64_t wanted = std::ssize(selection.starts);
  const double tries_each = static_cast<double>(places) / static_cast<double>(eligible);
  Random local = random;

  for (int64_t found = 0; found < wanted;) {
    const int64_t count = std::min(kBlock, static_cast<int64_t>(static_cast<double>(wanted - found) * tries_each) + 1);
    for (int64_t i = 0; i < count; ++i) {
      const auto [env, place] = fullest.Divide(static_cast<int64_t>(local.Below(places)));
      __builtin_prefetch(rings + env);
      tries[i] = {env, place};
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t env = tries[i].env;
      const RingExtent& ring = rings[env];
      const int64_t step = ring.oldest + tries[i].step;
      if (inner > 0) {
        __builtin_prefetch(&ends.WordOf(env, step));
        __builtin_prefetch(&ends.WordOf(env, step + inner));
      }
      tries[kept] = {env, step};
      kept += static_cast<int64_t>(step >= rule.First(ring)) & static_cast<int64_t>(step < rule.End(ring));
    }
    const int64_t first = found;
    for (int64_t i = 0; i < kept && found < wanted; ++i) {
      const auto [env, step] = tries[i];
      selection.envs[found] = env;
      selection.starts[found] = step;
      found += static_cast<int64_t>(inner == 0 || !ends.AnySet(env, step, inner));
    }
    for (int64_t i = first; inner > 0 && !selection.summaries.empty() && i < found; ++i) {
      const int64_t env = selection.envs[i];
      const int64_t step = selection.starts[i];
      const bool plain = step > rings[env].oldest && !ends.Test(env, step - 1) && !ends.Test(env, step + inner);
      selection.summaries[i] = plain ? uint8_t{kStepStored} : kNoSummary;
    }
  }
  random = local;
}

}  // namespace replayring
