// Saving while a table is in use. This also runs under ThreadSanitizer.
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "tests/support/support.h"

namespace replayring::test {
namespace {

// Two chunks' worth of rows.
constexpr int64_t kEnvs = 2;
constexpr int64_t kCapacity = 24;
constexpr int64_t kWidth = 16'000;
constexpr int64_t kUpdate = int64_t{1} << 32;

Client Open(const CheckpointOptions& options) {
  const Table table{"t",
                    {{"wide", DType::kInt64, {kWidth}}},
                    kEnvs,
                    kCapacity,
                    "cpu",
                    0,
                    {{"per", Prioritized{}}, {"fifo", Queue{.period = 1, .on_full = OnFull::kDrop}}}};
  const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(2)}));
  Wait wait(Wait::kEndless);
  Ok(database->Fill({}, options, wait));
  Ok(database->CreateTable(table));
  return Ok(internal::ConnectLocal(database, {.timeout = 60}));
}

// Every element of step k holds k, and every fifth step ends an episode.
void Append(Writer& writer, int64_t k) {
  const std::vector<int64_t> row(kWidth, k);
  Ok(writer.Append({{"wide", Array::Of(row.data(), {1, kWidth})}}, {.is_last = k % 5 == 4}));
}

void SaveUnderLoad(const std::string& folder) {
  const Client client = Open({.dir = folder});
  std::vector<std::jthread> threads;
  for (int64_t env = 0; env < kEnvs; ++env) {
    Writer writer = Ok(client.NewWriterFor("t", {env}));
    for (int64_t k = 0; k < kCapacity; ++k) Append(writer, k);
    if (env == 0) continue;
    threads.emplace_back([writer = std::move(writer)](const std::stop_token& stop) mutable {
      for (int64_t k = kCapacity; !stop.stop_requested(); ++k) Append(writer, k);
    });
  }
  threads.emplace_back([&](const std::stop_token& stop) {
    const Array added(const_cast<int64_t*>(&kUpdate), DType::kInt64, {2, 1, kWidth}, {0, 0, 0});
    while (!stop.stop_requested()) {
      const Batch batch = Ok(client.Sample("t", {.batch_size = 2, .sampler = "per"}));
      Ok(client.Update("t", batch.ids(), {{"wide", added}}, {.reduce = Reduce::kAdd}));
      Ok(client.UpdatePriorities("t", batch.ids(), Own<double>({1, 2}, {2})));
    }
  });
  for (int i = 0; i < 3; ++i) Ok(client.Checkpoint());
}

class CheckpointTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string folder_ = testing::TempDir() + "checkpoints-XXXXXX";
};

TEST_F(CheckpointTest, ASaveToADiskThatHangsFailsAndAppendsGoOn) {
  const Client client = Open({.dir = folder_, .patience = std::chrono::milliseconds(1)});
  Writer writer = Ok(client.NewWriter("t", 1));
  Writer resting = Ok(client.NewWriter("t", 1));
  for (int64_t k = 0; k < kCapacity; ++k) {
    Append(writer, k);
    Append(resting, k);
  }
  // The save's file is a pipe that nobody reads yet.
  const std::string pipe = folder_ + "/checkpoint-0000000001.partial";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  auto saving = std::async(std::launch::async, [&] { return client.Checkpoint(); });
  std::ifstream disk(pipe);
  disk.get();

  for (int64_t k = kCapacity; k < 3 * kCapacity; ++k) Append(writer, k);
  EXPECT_THAT(saving.get(), Fails(absl::StatusCode::kFailedPrecondition, "while the disk took nothing"));
  disk.ignore(std::numeric_limits<std::streamsize>::max());
  // The failed save may still be ending.
  absl::Status next;
  while (!(next = client.Checkpoint().status()).ok()) {
    ASSERT_THAT(next, Fails(absl::StatusCode::kFailedPrecondition, "an earlier checkpoint hangs"));
  }
}

TEST_F(CheckpointTest, RingsAreFullAndRowsWholeAfterASaveUnderLoad) {
  SaveUnderLoad(folder_);

  const Client client = Open({.dir = folder_});
  const TableInfo info = Ok(client.Info("t"));
  const Batch batch = Ok(client.Sample("t", {.batch_size = info.steps, .sampler = "fifo", .timeout = 0}));
  const std::vector<int64_t> heads = {kCapacity, info.appended - kCapacity};
  std::vector<std::vector<int64_t>> steps(kEnvs);
  for (int64_t i = 0; i < info.steps; ++i) {
    const int64_t env = batch.env().data<int64_t>()[i];
    const int64_t k = steps[env].emplace_back(batch.start().data<int64_t>()[i]);
    const std::span<const int64_t> row(batch.at("wide").data<int64_t>() + i * kWidth, kWidth);
    ASSERT_EQ(row[0] % kUpdate, k);
    ASSERT_EQ(std::ranges::count(row, row[0]), kWidth);
    ASSERT_EQ(batch.is_first().data<bool>()[i], k % 5 == 0);
    ASSERT_EQ(batch.is_last().data<bool>()[i], k % 5 == 4 || k == heads[env] - 1);
  }
  EXPECT_THAT(steps, testing::Each(testing::SizeIs(kCapacity)));
  for (int64_t env = 0; env < kEnvs; ++env) {
    for (int64_t expected = heads[env] - std::ssize(steps[env]); const int64_t k : steps[env]) ASSERT_EQ(k, expected++);
  }
}

}  // namespace
}  // namespace replayring::test
