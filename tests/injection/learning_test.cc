// Failures while a learner samples, streams and writes back.
#include "core/base/status.h"
#include "tests/injection/rig.h"

namespace replayring::test {
namespace {

std::vector<int64_t> ValuesOf(const Batch& batch) { return Values<int64_t>(batch.at("k")); }

// Returns three stored rows, whose ids an update can name.
Batch ThreeRows(const Rig& rig) {
  const std::vector<int64_t> envs = {0, 1, 1};
  const std::vector<int64_t> starts = {3, 4, 9};
  return Ok(rig.inspector.Read("t", envs, starts));
}

RR_RIG_SUITE(LearningTest, RR_ALL_TRANSPORTS, RR_ALL_SAMPLERS);

TEST_P(LearningTest, ASampleThatFailsTakesNothing) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    const SampleOptions options{.batch_size = 3, .sampler = rig.model.sampler_name()};
    absl::StatusOr<Batch> batch;
    if (trial.Call([&] { return (batch = rig.client.Sample("t", options)).status(); })) rig.model.Take(*batch);
    rig.model.Take(Ok(rig.client.Sample("t", options)));
    rig.model.ExpectSameAndDrain(rig.inspector);
  });
}

// Closing the stream drops the batches that were drawn ahead, so their deleters run during the failure too.
TEST_P(LearningTest, AStreamSkipsNoBatch) {
  Sweep([](const Trial& trial) {
    constexpr size_t kBatches = 2;
    Rig rig(transport(), sampler());
    StreamOptions options{.batch_size = 2, .sampler = rig.model.sampler_name(), .prefetch = 2};
    if (!rig.model.has_queue()) options.seed = 7;
    absl::StatusOr<BatchStream> stream;
    std::vector<Batch> batches;
    batches.reserve(kBatches);
    const auto read_the_rest = [&]() -> absl::Status {
      if (!stream.ok()) RR_RETURN_IF_ERROR((stream = rig.client.Stream("t", options)).status());
      while (batches.size() < kBatches) {
        RR_ASSIGN_OR_RETURN(Batch batch, stream->Next());
        batches.push_back(std::move(batch));
      }
      stream->Close();
      return absl::OkStatus();
    };
    if (!trial.Call(read_the_rest)) {
      WaitUntil([&] {  // A draw that began during the failure may report it to a later call.
        const absl::Status status = read_the_rest();
        if (!absl::IsResourceExhausted(status)) Ok(status);
        return status.ok();
      });
    }

    // A client that could not start a thread tells the server what it has put back only with its next call.
    Ok(rig.client.Info("t"));
    for (const Batch& batch : batches) rig.model.Take(batch);
    rig.model.ExpectSameAndDrain(rig.inspector);
    if (rig.model.has_queue()) return;
    BatchStream undisturbed = Ok(rig.inspector.Stream("t", options));
    for (const Batch& batch : batches) EXPECT_EQ(ValuesOf(batch), ValuesOf(Ok(undisturbed.Next())));
  });
}

TEST_P(LearningTest, AnUpdateOfValuesIsAppliedWholeOrNotAtAll) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    const Batch rows = ThreeRows(rig);
    const std::span<const SliceId> ids = rows.ids();
    const auto add = [&](TableModel model) {
      for (const SliceId& id : ids) model.AddToValue(id, 1000);
      return model;
    };
    const Arrays values = {{"k", Own(std::vector<int32_t>(3, 1000), {3, 1})}};
    const auto update = [&] { return rig.client.Update("t", ids, values, {.reduce = Reduce::kAdd}); };

    const bool succeeded = trial.Call(update);
    rig.ExpectAllOrNothing(succeeded, add(rig.model));
    Ok(update());
    rig.model = add(rig.model);
    rig.ExpectAllOrNothing(succeeded, add(rig.model));
    if (!rig.model.Difference(rig.inspector).empty()) rig.model = add(rig.model);
    rig.model.ExpectSameAndDrain(rig.inspector);
  });
}

// The draw runs on a thread for each shard, and those threads use the caller's variables.
TEST(ShardsTest, ASampleThatFailsCanBeRepeated) {
  Sweep([](const Trial& trial) {
    const Rig first("local", "uniform");
    const Rig second("local", "uniform");
    const Client client = Ok(ConnectShards({first.server.address(), second.server.address()},
                                           {.timeout = 60, .interrupted = EndFailureIfAwaited}));
    const SampleOptions options{.batch_size = 16};
    absl::StatusOr<Batch> batch;
    const auto sample = [&] { return (batch = client.Sample("t", options)).status(); };
    if (!trial.Call(sample)) Ok(sample());
    for (int64_t i = 0; i < options.batch_size; ++i) {
      const int64_t env_of_shard = batch->env().data<int64_t>()[i] % TableModel::kEnvs;
      EXPECT_EQ(ValuesOf(*batch)[i], 100 * env_of_shard + batch->start().data<int64_t>()[i]);
    }
  });
}

RR_RIG_SUITE(PriorityTest, RR_ALL_TRANSPORTS, testing::Values("prioritized"));

TEST_P(PriorityTest, AnUpdateOfPrioritiesIsAppliedWholeOrNotAtAll) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    const Batch rows = ThreeRows(rig);
    const std::span<const SliceId> ids = rows.ids();
    TableModel changed = rig.model;
    for (const SliceId& id : ids) changed.SetPriority(id, 20);
    const Array priorities = Own(std::vector<float>(3, 20), {3});
    const auto update = [&] { return rig.client.UpdatePriorities("t", ids, priorities); };

    rig.ExpectAllOrNothing(trial.Call(update), changed);
    Ok(update());
    changed.ExpectSameAndDrain(rig.inspector);
  });
}

}  // namespace
}  // namespace replayring::test
