// Failures while writers open, append and close, and while silent ones expire.
#include <array>

#include "core/base/status.h"
#include "tests/injection/rig.h"

namespace replayring::test {
namespace {

RR_RIG_SUITE(WritingTest, RR_ALL_TRANSPORTS, RR_ALL_SAMPLERS);

// Over a connection, the failure may also meet the writer's sending thread, or the server's end of its stream.
TEST_P(WritingTest, AnAppendIsStoredWholeAndOnceOrNotAtAll) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    Writer writer = Ok(rig.client.NewWriter("t", TableModel::kEnvs));
    TableModel after_first = rig.model;
    const Extension first = after_first.Extend(1);
    TableModel after_second = after_first;
    const Extension second = after_second.Extend(3);
    const std::array calls = {&first, &second};
    const std::array models = {&rig.model, &after_first, &after_second};

    size_t accepted = 0;
    const auto append_the_rest = [&] {
      for (; accepted < calls.size(); ++accepted) {
        RR_RETURN_IF_ERROR(writer.Extend(calls[accepted]->steps, calls[accepted]->options));
      }
      return writer.Flush();
    };
    trial.Call(append_the_rest);
    Ok(writer.Flush());
    EXPECT_EQ(models[accepted]->Difference(rig.inspector), "");
    Ok(append_the_rest());
    after_second.ExpectSameAndDrain(rig.inspector);
  });
}

TEST_P(WritingTest, AWriterThatFailsToCloseCanBeClosedAgain) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler());
    Writer writer = Ok(rig.client.NewWriter("t", TableModel::kEnvs));
    const Extension call = rig.model.Extend(3);
    Ok(writer.Extend(call.steps, call.options));
    Ok(writer.Flush());
    if (!trial.Call([&] { return writer.Close(); })) Ok(writer.Close());
    WaitUntil([&] { return Ok(rig.inspector.Info("t")).writers == 0; });
    rig.model.InterruptEpisodes();
    rig.model.ExpectSameAndDrain(rig.inspector);
  });
}

// What a table samples makes no difference to these.
RR_RIG_SUITE(LeaseTest, RR_ALL_TRANSPORTS, testing::Values("queue"));

// The lease is short, because a remote writer that had no memory to give it back leaves it to expire.
TEST_P(LeaseTest, AWriterThatFailsToOpenOrIsDroppedLeavesItsEnvironmentsFree) {
  Sweep([](const Trial& trial) {
    Rig rig(transport(), sampler(), {.lease_timeout = kMinLeaseSeconds});
    trial.Call([&] { return rig.client.NewWriter("t", TableModel::kEnvs).status(); });
    WaitUntil([&] {
      const absl::Status status = rig.client.NewWriter("t", TableModel::kEnvs).status();
      if (!absl::IsFailedPrecondition(status) || transport() == "local") Ok(status);
      return status.ok();
    });
    rig.model.ExpectSameAndDrain(rig.inspector);
  });
}

TEST(LeaseClockTest, ASilentWriterStillExpires) {
  Sweep([](const Trial& trial) {
    const auto database =
        Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1), .lease_timeout = kMinLeaseSeconds}));
    Ok(database->CreateTable(TableModel("queue").table()));
    const std::shared_ptr<TableStore> store = Ok(database->Find("t"));
    Ok(store->OpenLease({.writer_id = 1, .count = TableModel::kEnvs}));
    trial.Await([&] { return store->Info().writers == 0; });
    Ok(store->OpenLease({.writer_id = 2, .count = TableModel::kEnvs}));
  });
}

}  // namespace
}  // namespace replayring::test
