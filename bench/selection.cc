// The time to choose a batch's starts, as the table grows a thousandfold.
#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "bench/harness.h"
#include "core/selection/uniform/uniform_selector.h"

namespace replayring::bench {
namespace {

constexpr int64_t kEnvs = 8;
constexpr int64_t kDraws = 1024;
constexpr int64_t kSliceLength = 8;

struct EpisodeMix {
  std::string name;
  int64_t shortest;
  int64_t longest;
};

// A full table's index, with writers that go on overwriting it.
class LiveIndex {
 public:
  LiveIndex(int64_t steps, const EpisodeMix& mix)
      : mix_(mix),
        index_(kEnvs, steps / kEnvs, arena_),
        selector_({kEnvs, steps / kEnvs, steps / kEnvs}, index_, *executor_, arena_),
        ends_(kEnvs) {
    Require(arena_.Map(ProcessPool()->allocator()));
    for (int64_t& end : ends_) end = 1 + static_cast<int64_t>(random_.Below(mix.longest));
    Append(steps / kEnvs * 3 / 2);
    Require(index_.steps() == steps, "the index is full");
  }

  void Append(int64_t rounds) {
    for (int64_t i = 0; i < rounds * kEnvs; ++i) {
      const int64_t env = i % kEnvs;
      const RingExtent before = index_.rings()[env];
      index_.Advance(env, 1);
      if (before.head + 1 == ends_[env]) {
        index_.EndEpisode(env, ends_[env]);
        ends_[env] += mix_.shortest + static_cast<int64_t>(random_.Below(mix_.longest - mix_.shortest + 1));
      }
      selector_.Add({env, before, {}, nullptr});
    }
  }

  void Select(Boundary boundary) {
    Selection selection{envs_, starts_, {}};
    selector_.Select({kSliceLength, boundary}, random_, selection);
  }

  bool SelectionIsStored() const {
    for (int64_t i = 0; i < kDraws; ++i) {
      const RingExtent& ring = index_.rings()[envs_[i]];
      if (starts_[i] < ring.oldest || starts_[i] >= ring.head) return false;
    }
    return true;
  }

 private:
  EpisodeMix mix_;
  Random random_{1};
  std::shared_ptr<Executor> executor_ = MakeTbbExecutor(kThreads);
  Arena arena_;
  EpisodeIndex index_;
  UniformSelector selector_;
  std::vector<int64_t> ends_;  // Where each ring's open episode will end.
  std::vector<int64_t> envs_ = std::vector<int64_t>(kDraws);
  std::vector<int64_t> starts_ = std::vector<int64_t>(kDraws);
};

}  // namespace

void BenchSelection() {
  constexpr double kTarget = 3;
  constexpr int64_t kStepsBetweenDraws = 16;
  fmt::print("Selecting {} starts of length {}, with appends between draws, in microseconds\n", kDraws, kSliceLength);
  fmt::print("  {:<20}{:<9}{:>7}{:>7}{:>7}{:>7}  slowest / fastest\n", "episodes", "boundary", "1e4", "1e5", "1e6",
             "1e7");
  for (const EpisodeMix& mix : {EpisodeMix{"1,000 steps", 1000, 1000}, EpisodeMix{"10 to 500 steps", 10, 500},
                                EpisodeMix{"2 to 40 steps", 2, 40}, EpisodeMix{"2 to 8 steps", 2, 8}}) {
    std::deque<LiveIndex> indexes;
    for (int64_t steps = 10'000; steps <= 10'000'000; steps *= 10) indexes.emplace_back(steps, mix);
    for (const auto& [name, mode] : {std::pair{"episode", Boundary::kEpisode}, std::pair{"cross", Boundary::kCross},
                                     std::pair{"pad", Boundary::kPad}}) {
      std::vector<Contender> contenders;
      for (LiveIndex& index : indexes) {
        index.Select(mode);
        Require(index.SelectionIsStored(), "the starts are stored steps");
        contenders.push_back(
            {"", [&index, mode = mode] { index.Select(mode); }, [&index] { index.Append(kStepsBetweenDraws); }});
      }
      const std::vector<double> times = Race(contenders, /*seconds=*/0.4);
      const double spread = std::ranges::max(times) / std::ranges::min(times);
      fmt::print("  {:<20}{:<9}{:>7.1f}{:>7.1f}{:>7.1f}{:>7.1f}  {:.2f}x ({}x: {})\n", mix.name, name, times[0],
                 times[1], times[2], times[3], spread, kTarget, Verdict(spread <= kTarget));
    }
  }
}

}  // namespace replayring::bench
