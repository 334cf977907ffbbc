// Failures while clients connect, create and delete tables, and exchange weights.
#include "core/base/status.h"
#include "tests/injection/rig.h"

namespace replayring::test {
namespace {

using testing::AnyOf;
using testing::ElementsAre;

RR_RIG_SUITE(CreatingTest, RR_ALL_TRANSPORTS, RR_ALL_SAMPLERS);

// The limit has room for just one such table, so the retry fails if the first call has left anything charged.
TEST_P(CreatingTest, ATableThatFailsToBeCreatedLeavesNothingBehind) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler(), {.memory_limit = 64 << 20});
    Table table = rig.model.table();
    table.name = "u";
    table.fields.push_back({"wide", DType::kUInt8, {2 << 20}});
    const auto create = [&] { return rig.client.CreateTable(table); };
    if (!trial.Call(create) && transport() == "local") {
      EXPECT_THAT(Ok(rig.inspector.Tables()), ElementsAre("t"));
    }
    Ok(create());
    EXPECT_EQ(Ok(rig.inspector.Info("u")).steps, 0);
    rig.model.ExpectSameAndDrain(rig.inspector);
  });
}

// What a table samples makes no difference to these.
RR_RIG_SUITE(ManagingTest, RR_ALL_TRANSPORTS, testing::Values("queue"));

// This meets the threads that accept connections, too.
TEST_P(ManagingTest, AClientThatFailsToConnectCanConnectAgain) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    trial.Call([&] { return rig.Connect().status(); });
    rig.model.ExpectSameAndDrain(Ok(rig.Connect()));
  });
}

TEST_P(ManagingTest, ATableIsDeletedOrStaysAsItWas) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    const bool succeeded = trial.Call([&] { return rig.client.DeleteTable("t"); });
    if (!succeeded && transport() == "local") rig.model.ExpectSameAndDrain(rig.inspector);
    if (!succeeded) {
      EXPECT_THAT(rig.client.DeleteTable("t").code(), AnyOf(absl::StatusCode::kOk, absl::StatusCode::kNotFound));
    }
    EXPECT_THAT(Ok(rig.inspector.Tables()), ElementsAre());
  });
}

Arrays WeightsOf(int64_t value) {
  constexpr int64_t kLarge = 1 << 17;  // So that the memory for it is mapped.
  return {{"small", Own(std::vector{value}, {1})}, {"large", Own(std::vector(kLarge, value), {kLarge})}};
}

// Each version that the test publishes holds its own number, or 2 if it is a retry.
void ExpectWhole(const Weights& weights) {
  const int64_t value = std::min<int64_t>(weights.version, 2);
  for (const auto& [name, array] : WeightsOf(value)) {
    EXPECT_TRUE(Values<int64_t>(weights.arrays.at(name)) == Values<int64_t>(array)) << name;
  }
}

// The server has a checkpoint folder, because it then writes each version's number to the disk.
TEST_P(ManagingTest, WeightsAreReplacedWholeOrNotAtAll) {
  Sweep([](const Trial& trial) {
    const ScratchFolder folder;
    Rig rig(transport(), sampler(), {.checkpoint_dir = folder / "checkpoints"});
    Ok(rig.inspector.Publish("old", WeightsOf(1)));
    const Arrays first = WeightsOf(1);
    const Arrays second = WeightsOf(2);
    int published = 0;
    const auto publish_the_rest = [&]() -> absl::Status {
      if (published == 0) RR_RETURN_IF_ERROR(rig.client.Publish("old", second).status());
      published = 1;
      return rig.client.Publish("new", first).status();
    };
    const bool succeeded = trial.Call(publish_the_rest);
    ExpectWhole(Ok(rig.inspector.Fetch("old")));
    if (!succeeded) Ok(publish_the_rest());
    const Weights replaced = Ok(rig.inspector.Fetch("old", /*newer_than=*/1));
    ExpectWhole(replaced);
    const Weights added = Ok(rig.inspector.Fetch("new"));
    EXPECT_THAT(Values<int64_t>(added.arrays.at("small")), ElementsAre(1));
    if (transport() == "local") {
      EXPECT_THAT(std::pair(replaced.version, added.version), testing::Pair(2, 1));
    }
  });
}

TEST_P(ManagingTest, AFetchThatFailsCanBeRepeated) {
  Sweep([](const Trial& trial) {
    const Rig rig(transport(), sampler());
    Ok(rig.inspector.Publish("policy", WeightsOf(1)));
    absl::StatusOr<Weights> weights;
    const auto fetch = [&] { return (weights = rig.client.Fetch("policy")).status(); };
    if (!trial.Call(fetch)) Ok(fetch());
    ExpectWhole(*weights);
  });
}

}  // namespace
}  // namespace replayring::test
