// The uniform selector and the episode index against brute force, and in states that a client would take too long to
// reach.
#include <map>
#include <set>

#include "core/selection/uniform/uniform_selector.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

using Start = std::pair<int64_t, int64_t>;  // An environment and a step.

class Indexed {
 public:
  Indexed(int64_t num_envs, int64_t capacity, int64_t threads = 1)
      : threads_(threads),
        index_(num_envs, capacity, arena_),
        selector_({num_envs, capacity, capacity}, index_, threads_, arena_) {
    MapOnHost(arena_);
  }

  EpisodeIndex& index() { return index_; }

  void Add(int64_t env, int64_t rows, bool finish) {
    const RingExtent before = index_.rings()[env];
    selector_.BeginCall();
    index_.Advance(env, rows);
    if (finish) index_.EndEpisode(env, before.head + rows);
    selector_.Add({env, before, {}, nullptr});
  }

  void Clear() {
    index_.Clear();
    selector_.Clear();
  }

  int64_t Count(const StartRule& rule) { return static_cast<int64_t>(selector_.Count(rule).total); }

  // Whether a draw would go by rank.
  bool IsSparse(const StartRule& rule) {
    return Count(rule) * UniformSelector::kMostTries < index_.used_envs() * index_.fullest();
  }

  std::vector<Start> Draw(const StartRule& rule, size_t count, uint64_t seed = 1) {
    std::vector<int64_t> envs(count);
    std::vector<int64_t> steps(count);
    Selection selection{envs, steps, {}};
    Random random(seed);
    selector_.Select(rule, random, selection);
    std::vector<Start> starts;
    starts.reserve(count);
    for (size_t i = 0; i < count; ++i) starts.emplace_back(envs[i], steps[i]);
    return starts;
  }

  std::set<Start> Distinct(const StartRule& rule, size_t count) {
    const std::vector<Start> starts = Draw(rule, count);
    return {starts.begin(), starts.end()};
  }

 private:
  PlainThreads threads_;
  Arena arena_;
  EpisodeIndex index_;
  UniformSelector selector_;
};

// Every step that a ring has ever had, as whether it is its episode's last.
struct History {
  std::vector<bool> last;
  int64_t oldest = 0;

  int64_t head() const { return std::ssize(last); }

  int64_t EpisodeStart(int64_t step) const {
    while (step > 0 && !last[step - 1]) --step;
    return step;
  }

  bool IsEligible(const StartRule& rule, int64_t step) const {
    int64_t end = step;
    while (end < head() && !last[end]) ++end;
    const bool fits = step + rule.length <= head();
    if (std::max(step - rule.history, EpisodeStart(step)) < oldest) return false;
    if (rule.boundary == Boundary::kCross) return fits;
    if (rule.boundary == Boundary::kEpisode) return fits && end >= step + rule.length - 1;
    return (fits || end < head()) && !(rule.transitions && last[step]);
  }
};

StartRule RandomRule(Random& random, int64_t capacity) {
  const auto length =
      static_cast<int64_t>(1 + random.Below(random.Below(2) == 0 ? capacity : std::min<int64_t>(capacity, 4)));
  StartRule rule = random.Below(4) == 0 ? StartRule::ForTransitions(length)
                                        : StartRule{length, static_cast<Boundary>(random.Below(3))};
  rule.history = random.Below(3) == 0 ? static_cast<int64_t>(random.Below(5)) : 0;
  return rule;
}

// Each ring is given just its stored steps, as by a restore.
void Rebuild(Indexed& table, const std::vector<History>& rings) {
  for (int64_t env = 0; const History& ring : rings) {
    table.index().StartAt(env, ring.oldest, ring.EpisodeStart(ring.oldest));
    for (int64_t step = ring.oldest; step < ring.head(); ++step) table.Add(env, 1, ring.last[step]);
    ++env;
  }
}

void CheckAgainst(Indexed& table, const std::vector<History>& rings, int64_t capacity, const StartRule& rule,
                  std::array<int, 2>& ways) {
  std::set<Start> eligible;
  for (int64_t env = 0; const History& ring : rings) {
    ASSERT_EQ(table.index().OldestEpisodeStart(env), ring.EpisodeStart(ring.oldest));
    for (int64_t step = ring.oldest; step < ring.head(); ++step) {
      if (ring.IsEligible(rule, step)) eligible.emplace(env, step);
    }
    ++env;
  }
  ASSERT_EQ(table.Count(rule), std::ssize(eligible));
  if (eligible.empty()) return;
  ++ways[table.IsSparse(rule) ? 1 : 0];
  ASSERT_EQ(table.Distinct(rule, 25 * eligible.size()), eligible);

  Indexed rebuilt(std::ssize(rings), capacity);
  Rebuild(rebuilt, rings);
  ASSERT_EQ(rebuilt.Draw(rule, 20), table.Draw(rule, 20));
}

TEST(UniformTest, ItDrawsExactlyTheEligibleStartsAndTheSameOnesWhateverCameBefore) {
  std::array<int, 2> ways = {};
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const auto below = [&](int64_t bound) { return static_cast<int64_t>(random.Below(bound)); };
    const int64_t capacity = seed % 4 == 0 ? 64 * (1 + below(8)) : 2 + below(seed % 2 == 0 ? 150 : 12);
    std::vector<History> rings(seed % 3 == 0 ? 20 : 1 + below(3));
    // With more rules than the selector follows, they also take each other's places.
    std::vector<StartRule> rules(seed % 5 == 0 ? 2 * UniformSelector::kMostRules : 3);
    for (StartRule& rule : rules) rule = RandomRule(random, capacity);
    Indexed table(std::ssize(rings), capacity);
    for (int round = 0; round < 120; ++round) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", round " << round);
      const int64_t env = below(4) == 0 ? below(std::ssize(rings)) : std::ssize(rings) - 1;
      const int64_t rows = 1 + below(below(8) == 0 ? 2 * capacity : 6);
      const bool finish = below(seed % 8 == 0 ? 12 : 3) == 0;
      table.Add(env, rows, finish);
      History& ring = rings[env];
      ring.last.resize(ring.head() + rows);
      ring.last.back() = finish;
      ring.oldest = std::max(ring.oldest, ring.head() - capacity);
      if (below(60) == 0) {
        table.Clear();
        for (History& each : rings) each.oldest = each.head();
      }
      if (below(2) == 0) continue;
      ASSERT_NO_FATAL_FAILURE(CheckAgainst(table, rings, capacity, rules[below(std::ssize(rules))], ways));
    }
  }
  EXPECT_THAT(ways, testing::Each(testing::Gt(300)));
}

TEST(UniformTest, ALargeBatchIsTheSameOnAnyNumberOfThreadsAndRepeatsNoPartOfItself) {
  const auto draw = [](int64_t threads) {
    Indexed table(1, 10'000'000, threads);
    table.Add(0, 10'000'000, /*finish=*/false);
    return table.Draw({2, Boundary::kEpisode}, 5000);
  };
  const std::vector<Start> starts = draw(3);
  EXPECT_EQ(starts, draw(1));
  EXPECT_GT(std::set(starts.begin(), starts.end()).size(), 4990);
}

TEST(UniformTest, StepNumbersRunPastThirtyTwoBits) {
  constexpr int64_t kWrap = int64_t{1} << 32;
  Indexed table(1, 10);
  table.Add(0, kWrap - 10, /*finish=*/true);
  for (int i = 0; i < 4; ++i) table.Add(0, 4, /*finish=*/true);
  EXPECT_EQ(table.Distinct({3, Boundary::kEpisode}, 200),
            (std::set<Start>{{0, kWrap - 2}, {0, kWrap - 1}, {0, kWrap + 2}, {0, kWrap + 3}}));
}

TEST(UniformTest, OneLongEpisodeIsFoundAmongManyShortOnes) {
  Indexed table(1, 400'000);
  for (int i = 0; i <= 100'000; ++i) table.Add(0, i == 50'000 ? 100 : 3, /*finish=*/true);
  EXPECT_EQ(table.Distinct({98, Boundary::kEpisode}, 100), (std::set<Start>{{0, 150'000}, {0, 150'001}, {0, 150'002}}));
  EXPECT_EQ(table.index().LongestEpisode(), 100);
}

// A sampler that first chose a ring, or an episode, would give the short episode's start far more than its share.
TEST(UniformTest, BothWaysGiveEachStartTheSameChance) {
  constexpr int64_t kEach = 2000;
  constexpr double kBound = 60;  // Of chi-square with 20 degrees of freedom, which exceeds it once in 140,000 times.
  for (const int64_t filler : {0, 500}) {
    Indexed table(3, 600);
    table.Add(0, 5, /*finish=*/true);
    table.Add(2, 24, /*finish=*/false);
    for (int64_t i = 0; i < filler; ++i) table.Add(1, 1, /*finish=*/true);
    const StartRule rule{5, Boundary::kEpisode};
    ASSERT_EQ(table.IsSparse(rule), filler > 0);
    std::map<Start, int64_t> counts;
    for (const Start& start : table.Draw(rule, 21 * kEach)) ++counts[start];
    ASSERT_EQ(counts.size(), 21);
    double chi_square = 0;
    for (const auto& [start, count] : counts)
      chi_square += static_cast<double>((count - kEach) * (count - kEach)) / kEach;
    EXPECT_LT(chi_square, kBound);
  }
}

}  // namespace
}  // namespace replayring::test
