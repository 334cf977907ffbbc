#include "core/selection/prioritized/priority_tree.h"

#include <numeric>

#include "tests/support/support.h"

namespace replayring::test {
namespace {

int64_t LeafAt(PriorityTree& tree, double target) {
  tree.Refresh();
  int64_t leaf = -1;
  tree.Find({&target, 1}, {&leaf, 1});
  return leaf;
}

TEST(PriorityTreeTest, ADrawOfTheWholeSumFindsTheLastPositiveLeaf) {
  for (const int64_t size : {8, 9, 1000}) {
    Arena arena;
    PriorityTree tree(size, arena);
    MapOnHost(arena);
    tree.Set(1, 0.1);
    tree.Set(2, 0.2);
    tree.Set(3, 0.3);
    tree.Set(size - 1, -5);
    EXPECT_EQ(LeafAt(tree, 0), 1);
    EXPECT_EQ(LeafAt(tree, tree.Refresh().sum), 3);
    EXPECT_EQ(LeafAt(tree, 2 * tree.Refresh().sum), 3);
  }
}

TEST(PriorityTreeTest, EveryTargetFindsTheLeafThatARunningSumWould) {
  Random random(1);
  for (const int64_t size : {1, 7, 64, 65, 513, 5000}) {
    Arena arena;
    PriorityTree tree(size, arena);
    MapOnHost(arena);
    std::vector<int64_t> weights(size);
    for (int round = 0; round < 5; ++round) {
      for (int64_t change = 0; change < size; ++change) {
        const auto leaf = static_cast<int64_t>(random.Below(size));
        weights[leaf] = static_cast<int64_t>(random.Below(8)) - 3;
        tree.Set(leaf, static_cast<double>(weights[leaf]));
      }
      std::vector<int64_t> expected;
      for (int64_t leaf = 0; leaf < size; ++leaf)
        expected.insert(expected.end(), std::max<int64_t>(weights[leaf], 0), leaf);
      ASSERT_EQ(tree.Refresh().sum, expected.size());
      std::vector<double> targets(expected.size());
      std::iota(targets.begin(), targets.end(), 0);
      std::vector<int64_t> found(expected.size());
      tree.Find(targets, found);
      ASSERT_EQ(found, expected);
    }
  }
}

TEST(PriorityTreeTest, HugeWeightsThatComeAndGoLeaveNoRoundingBehind) {
  Arena arena;
  PriorityTree tree(1000, arena);
  MapOnHost(arena);
  Random random(2);
  tree.Set(0, 1e-9);
  tree.Set(999, 3e-9);
  for (int i = 0; i < 10'000; ++i) {
    const auto leaf = static_cast<int64_t>(1 + random.Below(998));
    tree.Set(leaf, 1e30 * random.Fraction());
    tree.Refresh();
    tree.Set(leaf, 0);
  }
  EXPECT_EQ(tree.Refresh().sum, 1e-9 + 3e-9);
  EXPECT_EQ(tree.Refresh().most, 3e-9);
  EXPECT_EQ(tree.Refresh().least, 1e-9);
}

}  // namespace
}  // namespace replayring::test
