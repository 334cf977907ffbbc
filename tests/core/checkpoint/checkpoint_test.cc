// Saving while a table is in use. This also runs under ThreadSanitizer.
#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

// Two chunks' worth of rows.
constexpr int64_t kEnvs = 2;
constexpr int64_t kCapacity = 24;
constexpr int64_t kWidth = 16'000;
constexpr int64_t kUpdate = int64_t{1} << 32;

Client Open(const std::string& folder) {
  const Table table{"t",
                    {{"wide", DType::kInt64, {kWidth}}},
                    kEnvs,
                    kCapacity,
                    "cpu",
                    0,
                    {{"per", Prioritized{}}, {"fifo", Queue{.period = 1, .on_full = OnFull::kDrop}}}};
  const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(2)}));
  Wait wait(Wait::kEndless);
  Ok(database->Fill({}, {.dir = folder}, wait));
  Ok(database->CreateTable(table));
  return Ok(internal::ConnectLocal(database, {.timeout = 60}));
}

// Every element of step k holds k, and every fifth step ends an episode.
void Append(Writer& writer, int64_t k) {
  const std::vector<int64_t> row(kWidth, k);
  Ok(writer.Append({{"wide", Array::Of(row.data(), {1, kWidth})}}, {.is_last = k % 5 == 4}));
}

void SaveUnderLoad(const std::string& folder) {
  const Client client = Open(folder);
  std::vector<std::jthread> threads;
  for (int64_t env = 0; env < kEnvs; ++env) {
    Writer writer = Ok(client.NewWriterFor("t", {env}));
    for (int64_t k = 0; k < kCapacity; ++k) Append(writer, k);
    if (env == 0) continue;  // A ring at rest is saved whole, whatever happens to the others.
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

TEST(CheckpointTest, RowsAreWholeAndConsecutiveAfterASaveUnderLoad) {
  std::string folder = testing::TempDir() + "checkpoints-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  SaveUnderLoad(folder);

  const Client client = Open(folder);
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
  EXPECT_EQ(std::ssize(steps[0]), kCapacity);
  for (int64_t env = 0; env < kEnvs; ++env) {
    for (int64_t expected = heads[env] - std::ssize(steps[env]); const int64_t k : steps[env]) ASSERT_EQ(k, expected++);
  }
}

}  // namespace
}  // namespace replayring::test
