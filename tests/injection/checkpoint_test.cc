// Failures while a server saves, stops and restores.
#include "tests/injection/rig.h"

namespace replayring::test {
namespace {

// A rig that keeps one checkpoint. It has saved `saved`, with some weights, and has had more steps since.
struct SavingRig {
  SavingRig(const std::string& transport, const std::string& sampler)
      : options{.checkpoint_dir = folder / "checkpoints/", .checkpoint_keep = 1},
        rig(transport, sampler, options),
        saved(rig.model) {
    Ok(rig.inspector.Publish("policy", {{"w", Own(std::vector<int64_t>{1, 2, 3}, {3})}}));
    Ok(rig.inspector.Checkpoint());
    rig.Append(3);
  }

  // Starts a server from a checkpoint, and expects it to have all steps. With `or_earlier`, `saved` will do too.
  void ExpectRestored(const ServerOptions& from, bool or_earlier = false) const {
    const Server server = Ok(Server::Start({}, from));
    const Client client = Ok(server.client({.timeout = 60}));
    TableModel model = or_earlier && saved.Difference(client).empty() ? saved : rig.model;
    model.ExpectSameAndDrain(client);
    EXPECT_THAT(Values<int64_t>(Ok(client.Fetch("policy")).arrays.at("w")), testing::ElementsAre(1, 2, 3));
  }

  const ScratchFolder folder;
  const ServerOptions options;
  Rig rig;
  const TableModel saved;
};

RR_RIG_SUITE(SavingTest, RR_ALL_TRANSPORTS, RR_ALL_SAMPLERS);

TEST_P(SavingTest, ASaveThatFailsCanBeRepeated) {
  Sweep([](const Trial& trial) {
    SavingRig saving(transport(), sampler());
    absl::StatusOr<std::string> path;
    const auto save = [&] { return (path = saving.rig.client.Checkpoint("named")).status(); };
    if (!trial.Call(save)) Ok(save());
    saving.ExpectRestored({.restore = *path});
    saving.rig.model.ExpectSameAndDrain(saving.rig.inspector);
  });
}

// No client takes part in these.
RR_RIG_SUITE(RestartingTest, testing::Values("local"), RR_ALL_SAMPLERS);

TEST_P(RestartingTest, ALastSaveThatFailsLeavesTheOneBefore) {
  Sweep([](const Trial& trial) {
    SavingRig saving(transport(), sampler());
    const bool succeeded = trial.Call([&] { return saving.rig.server.Shutdown(); });
    saving.ExpectRestored(saving.options, /*or_earlier=*/!succeeded);
  });
}

TEST_P(RestartingTest, ARestoreThatFailsCanBeRepeated) {
  SavingRig saving(transport(), sampler());
  Ok(saving.rig.server.Shutdown());
  Sweep([&](const Trial& trial) {
    const ScratchFolder folder;
    std::filesystem::copy(*saving.options.checkpoint_dir, folder / "copy");
    const ServerOptions options{.shm_socket = folder / "shm", .checkpoint_dir = folder / "copy"};
    absl::StatusOr<Server> server;
    if (trial.Call([&] { return (server = Server::Start({}, options)).status(); })) Ok(server->Shutdown());
    saving.ExpectRestored(options);
  });
}

TEST(CheckpointTimerTest, TheNextSaveComesAllTheSame) {
  Sweep([](const Trial& trial) {
    const ScratchFolder folder;
    const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1)}));
    Wait wait(60);
    Ok(database->Fill({}, {.dir = folder / "checkpoints", .interval = 0.002}, wait));
    const auto saves = [&] { return Ok(database->Stats()).checkpoints.value_or(CheckpointStats()).saved; };
    WaitUntil([&] { return saves() == 1; });
    // The table is created by the first look at the condition, so that its save begins during the failure.
    trial.Await([&] {
      Ok(database->CreateTable(TableModel("queue").table()));
      return saves() > 1;
    });
  });
}

}  // namespace
}  // namespace replayring::test
