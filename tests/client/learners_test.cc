// Samplers, transitions, stacks and updates through the C++ API. The Python suite has their model.
#include "tests/support/transports.h"

namespace replayring::test {
namespace {

using absl::StatusCode;
using testing::Each;
using testing::ElementsAre;

RR_ON_EACH_TRANSPORT(LearnersTest);

TEST_P(LearnersTest, PrioritizedTransitionsFollowTheirUpdates) {
  Table table = CountingTable(1, 4);
  table.samplers = {{"per", Prioritized{.n_step = 2, .history = 1}}};
  Ok(client_.CreateTable(table));
  Writer writer = Ok(client_.NewWriter("t", 1));
  // The ring wraps, and keeps steps 2 to 5. Step 2 has lost its history.
  Ok(writer.Extend({{"k", Own<int64_t>({0, 1, 2, 3, 4, 5}, {1, 6})}},
                   {.priority = {{"per", Own<float>({1, 1, 1, 0, 9, 1}, {1, 6})}}}));
  Ok(writer.Close());

  const Transitions drawn =
      Ok(client_.SampleTransitions("t", {.batch_size = 8, .gamma = 0.5, .reward = "k", .sampler = "per"}));
  EXPECT_THAT(Values<float>(drawn.at("k")), Each(4));
  EXPECT_THAT(Values<int64_t>(drawn.next().at("k")), Each(5));
  EXPECT_THAT(Values<float>(drawn.discount()), Each(0.5));

  const Batch third =
      Ok(client_.Read("t", std::array<int64_t, 1>{0}, std::array<int64_t, 1>{3}, {.stack = {{"k", 2}}}));
  EXPECT_THAT(Values<int64_t>(third.at("k")), ElementsAre(2, 3));
  Ok(client_.UpdatePriorities("t", drawn.ids(), Own<double>({0}, {})));
  Ok(client_.UpdatePriorities("t", third.ids(), Own<int32_t>({2}, {1}), {.sampler = "per"}));
  TransitionStream stream =
      Ok(client_.StreamTransitions("t", {.batch_size = 8, .gamma = 0.5, .reward = "k", .sampler = "per"}));
  EXPECT_THAT(Values<float>(Ok(stream.Next()).at("k")), Each(3 + 0.5 * 4));
}

TEST_P(LearnersTest, AStepThatEndsItsEpisodeBecomesATransitionToItsFinalRow) {
  Table table = CountingTable(2, 4);
  table.samplers = {{"per", Prioritized{.n_step = 1}}};
  Ok(client_.CreateTable(table));
  Writer writer = Ok(client_.NewWriter("t", 2));
  StepOptions options{.terminated = Own<bool>({false, true}, {2}), .priority = {{"per", 2.0}}};
  const Arrays step = {{"k", Own<int32_t>({1, 5}, {2})}};
  EXPECT_THAT(writer.Step(step, options), Fails(StatusCode::kInvalidArgument, "final observation"));
  options.final = Arrays{{"k", Own<int16_t>({2, 6}, {2})}};
  Ok(writer.Step(step, options));
  Ok(writer.CloseUnattended());

  EXPECT_EQ(Ok(client_.Info("t")).appended, 3);
  const Transitions drawn = Ok(client_.SampleTransitions("t", {.batch_size = 8, .reward = "k", .sampler = "per"}));
  EXPECT_THAT(Values<float>(drawn.at("k")), Each(5));
  EXPECT_THAT(Values<int64_t>(drawn.next().at("k")), Each(6));
  EXPECT_THAT(Values<float>(drawn.discount()), Each(0));
}

TEST_P(LearnersTest, AQueueHoldsItsWriterAndGivesSmallerBatchesOnRequest) {
  Table table = CountingTable(1, 4);
  table.samplers = {{"fifo", Queue{.length = 2, .period = 2}}};
  Ok(client_.CreateTable(table));
  Writer writer = Ok(client_.NewWriter("t", 1));
  EXPECT_THAT(writer.Extend({{"k", Own<int64_t>({0, 1, 2, 3, 4}, {1, 5})}}),
              Fails(StatusCode::kInvalidArgument, "overwrite"));
  AppendCounting(writer, 0, 0, 4, /*finish=*/false);
  std::jthread held([&] { AppendCounting(writer, 0, 4, 2, /*finish=*/false); });

  const SampleOptions one{.batch_size = 1, .sampler = "fifo"};
  EXPECT_THAT(Values<int64_t>(Ok(client_.Sample("t", one)).at("k")), ElementsAre(0, 1));
  held.join();
  Ok(writer.Flush());
  const SampleOptions rest{.batch_size = 9, .sampler = "fifo", .min_batch_size = 0, .time_major = true};
  EXPECT_THAT(Values<int64_t>(Ok(client_.Sample("t", rest)).at("k")), ElementsAre(2, 4, 3, 5));
  EXPECT_EQ(Ok(client_.Sample("t", rest)).batch_size(), 0);
}

TEST_P(LearnersTest, OverlappingUpdatesAreAllAddedAcrossTheEndOfTheRing) {
  Ok(client_.CreateTable(CountingTable(1, 4)));
  Writer writer = Ok(client_.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, 6, /*finish=*/false);
  Ok(writer.Flush());
  const Batch batch = Ok(client_.Read("t", std::array<int64_t, 2>{0, 0}, std::array<int64_t, 2>{3, 2}, {.length = 3}));
  Ok(client_.Update("t", batch.ids(), {{"k", Own<int16_t>({10, 20, 100, 200}, {2, 2})}},
                    {.offset = 1, .reduce = Reduce::kAdd}));
  const Batch all = Ok(client_.Read("t", std::array<int64_t, 1>{0}, std::array<int64_t, 1>{2}, {.length = 4}));
  EXPECT_THAT(Values<int64_t>(all.at("k")), ElementsAre(2, 103, 214, 25));
}

}  // namespace
}  // namespace replayring::test
