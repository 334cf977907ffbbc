// Chi-square tests of the uniform draw, each beside a biased sampler that it must reject.
#include <cmath>
#include <map>

#include "core/base/random.h"
#include "tests/support/model.h"
#include "tests/support/transports.h"

namespace replayring::test {
namespace {

RR_ON_EACH_TRANSPORT(UniformityTest);

using Counts = std::map<Model::Start, int64_t>;

// Pearson's statistic as a standard normal deviate (Wilson and Hilferty). Beyond 4 either way has p < 1e-4.
double ChiSquareDeviate(const std::set<Model::Start>& cells, Counts counts) {
  double draws = 0;
  for (const auto& [start, count] : counts) draws += static_cast<double>(count);
  const double expected = draws / static_cast<double>(cells.size());
  double statistic = 0;
  for (const Model::Start& start : cells)
    statistic += std::pow(static_cast<double>(counts[start]) - expected, 2) / expected;
  EXPECT_EQ(counts.size(), cells.size()) << "a start that is not eligible was drawn";
  const auto freedom = static_cast<double>(cells.size() - 1);
  return (std::cbrt(statistic / freedom) - 1 + 2 / (9 * freedom)) / std::sqrt(2 / (9 * freedom));
}

Counts Tally(const Batch& batch, Counts counts = {}) {
  for (int64_t b = 0; b < batch.batch_size(); ++b)
    ++counts[{batch.env().data<int64_t>()[b], batch.start().data<int64_t>()[b]}];
  return counts;
}

Counts PickEnvironmentThenStart(const std::set<Model::Start>& eligible, int64_t draws) {
  std::map<int64_t, std::vector<Model::Start>> by_env;
  for (const Model::Start& start : eligible) by_env[start.first].push_back(start);
  Random random(1);
  Counts counts;
  for (int64_t i = 0; i < draws; ++i) {
    const auto& starts = std::next(by_env.begin(), static_cast<int64_t>(random.Below(by_env.size())))->second;
    ++counts[starts[random.Below(starts.size())]];
  }
  return counts;
}

// Rings of the given fills, in episodes of 1 to 40 steps. The writer stays open, and so do the last episodes.
std::pair<Writer, Model> FillUnevenly(const Client& client, const std::vector<int64_t>& fills) {
  const Table table = CountingTable(std::ssize(fills), 1000);
  Ok(client.CreateTable(table));
  Writer writer = Ok(client.NewWriter("t", table.num_envs));
  Model model(table.num_envs, table.capacity);
  Random random(2);
  for (int64_t env = 0; env < table.num_envs; ++env) {
    while (model.head(env) < fills[env]) {
      const int64_t first = model.head(env);
      const int64_t count = std::min(1 + static_cast<int64_t>(random.Below(40)), fills[env] - first);
      const bool finish = first + count < fills[env];
      AppendCounting(writer, env, first, count, finish);
      for (int64_t i = 0; i < count; ++i) model.Append(env, first + i, finish && i == count - 1, false);
    }
  }
  Ok(writer.Flush());
  return {std::move(writer), std::move(model)};
}

TEST_P(UniformityTest, EveryEligibleStartIsEquallyLikelyHoweverTheRingsAreFilled) {
  constexpr int64_t kDraws = 100'000;
  // 100 : 1, and a mild imbalance that only a sharp test notices.
  for (const std::vector<int64_t>& fills : {std::vector<int64_t>{2500, 10, 0, 1000}, std::vector<int64_t>{1700, 750}}) {
    const auto [writer, model] = FillUnevenly(client_, fills);
    for (const Boundary boundary : {Boundary::kEpisode, Boundary::kCross, Boundary::kPad}) {
      const std::set<Model::Start> eligible = model.Eligible(6, boundary);
      const Batch batch = Ok(client_.Sample("t", {.batch_size = kDraws, .length = 6, .boundary = boundary, .seed = 3}));
      EXPECT_LT(std::abs(ChiSquareDeviate(eligible, Tally(batch))), 4);
      EXPECT_GT(ChiSquareDeviate(eligible, PickEnvironmentThenStart(eligible, kDraws)), 4);
    }
    Ok(client_.DeleteTable("t"));
  }
}

TEST_P(UniformityTest, SuccessiveBatchesOfASeededStreamAreIndependentDraws) {
  const auto [writer, model] = FillUnevenly(client_, {150, 30});
  BatchStream stream = Ok(client_.Stream("t", {.batch_size = 1, .length = 3, .seed = 4}));
  Counts counts;
  for (int i = 0; i < 2000; ++i) counts = Tally(Ok(stream.Next()), std::move(counts));
  EXPECT_LT(std::abs(ChiSquareDeviate(model.Eligible(3, Boundary::kEpisode), counts)), 4);
}

}  // namespace
}  // namespace replayring::test
