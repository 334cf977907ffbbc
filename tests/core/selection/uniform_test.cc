// The episode index and the selector, in states that would take too long to reach through a client.
#include <set>

#include "core/selection/uniform/uniform_selector.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

void AddEpisode(EpisodeIndex& index, int64_t env, int64_t length) {
  index.Advance(env, length);
  index.EndEpisode(env, index.rings()[env].head);
}

std::pair<std::vector<int64_t>, std::vector<int64_t>> DrawMany(const UniformSelector& selector, size_t count) {
  std::vector<int64_t> envs(count);
  std::vector<int64_t> starts(count);
  Random random(1);
  selector.Draw(random, {envs, starts});
  return {envs, starts};
}

TEST(IndexTest, StepNumbersRunPastThirtyTwoBits) {
  constexpr int64_t kWrap = int64_t{1} << 32;
  EpisodeIndex index = Ok(EpisodeIndex::Create(1, 10));
  AddEpisode(index, 0, kWrap - 10);
  for (int i = 0; i < 4; ++i) AddEpisode(index, 0, 4);
  const std::vector<int64_t> starts = DrawMany(UniformSelector(index, {3, Boundary::kEpisode}, 200), 200).second;
  EXPECT_THAT(std::set(starts.begin(), starts.end()), testing::ElementsAre(kWrap - 2, kWrap - 1, kWrap + 2, kWrap + 3));
}

TEST(IndexTest, TheTreeAndTheListOfBucketsDrawTheSameStarts) {
  EpisodeIndex index = Ok(EpisodeIndex::Create(3, 5000));
  Random random(2);
  for (int round = 0; round < 40; ++round) {
    if (round == 20) index.Clear();
    for (int i = 0; i < 60; ++i) AddEpisode(index, i % 3, 1 + static_cast<int64_t>(random.Below(150)));
    ASSERT_GT(index.whole_episodes().buckets().size(), 4);  // So that a selector for one draw takes the tree.
    const auto length = 2 + static_cast<int64_t>(random.Below(100));
    const UniformSelector by_tree(index, {length, Boundary::kEpisode}, 1);
    const UniformSelector by_list(index, {length, Boundary::kEpisode}, 1000);
    ASSERT_EQ(by_tree.eligible(), by_list.eligible());
    ASSERT_EQ(DrawMany(by_tree, 1000), DrawMany(by_list, 1000));
  }
}

TEST(IndexTest, OneLongEpisodeIsFoundAmongManyShortOnes) {
  EpisodeIndex index = Ok(EpisodeIndex::Create(1, 400'000));
  for (int i = 0; i <= 100'000; ++i) AddEpisode(index, 0, i == 50'000 ? 100 : 3);
  const UniformSelector selector(index, {98, Boundary::kEpisode}, 100);
  ASSERT_EQ(selector.eligible(), 3);
  const std::vector<int64_t> starts = DrawMany(selector, 100).second;
  EXPECT_THAT(std::set(starts.begin(), starts.end()), testing::ElementsAre(150'000, 150'001, 150'002));
}

}  // namespace
}  // namespace replayring::test
