// A brief run of each fuzz target that needs no libFuzzer. `./run fuzz` is the long one.
#include <gtest/gtest.h>

#include "tests/fuzz/input.h"

namespace replayring::fuzz {
namespace {

class MutationTest : public testing::TestWithParam<Target> {};

TEST_P(MutationTest, EverySeedIsAccepted) {
  int number = 0;
  for (const std::string& seed : GetParam().seeds()) {
    ++number;
    EXPECT_TRUE(GetParam().run(seed)) << "seed " << number;
  }
}

TEST_P(MutationTest, MutatedSeedsAreServedOrRefused) {
  constexpr int kInputs = 2000;
  const Target& target = GetParam();
  const std::vector<std::string> seeds = target.seeds();
  Random random(1);
  int accepted = 0;
  for (int i = 0; i < kInputs; ++i) {
    std::string input = seeds[i % seeds.size()];
    for (uint64_t left = 1 + random.Below(3); left > 0; --left) {
      input = Mutate(target, input, seeds[random.Below(seeds.size())], random);
    }
    accepted += target.run(input) ? 1 : 0;
  }
  // Or the mutations have stopped reaching either the checks or the code behind them.
  EXPECT_GT(accepted, kInputs / 10);
  EXPECT_LT(accepted, kInputs * 9 / 10);
}

INSTANTIATE_TEST_SUITE_P(All, MutationTest, testing::ValuesIn(Targets()),
                         [](const auto& instance) { return std::string(instance.param.name); });

}  // namespace
}  // namespace replayring::fuzz
