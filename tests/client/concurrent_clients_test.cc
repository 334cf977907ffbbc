// Writers, streams, queues and updates at once, over each transport. ThreadSanitizer runs these too.
#include <algorithm>
#include <atomic>
#include <numeric>

#include "tests/support/support.h"

namespace replayring::test {
namespace {

constexpr int64_t kActors = 2;
constexpr int64_t kStepsEach = 120;

class ConcurrentClientsTest : public testing::TestWithParam<std::string> {
 protected:
  ConcurrentClientsTest() {
    // With one thread the kernels never enter oneTBB, in which ThreadSanitizer reports false races.
    for (int i = GetParam() == "shards" ? 2 : 1; i > 0; --i) servers_.push_back(Ok(Server::Start({}, {.threads = 1})));
  }

  Client NewClient(ClientOptions options = {}) const {
    options.timeout = 60;
    if (GetParam() == "local") return Ok(servers_[0].client(options));
    if (GetParam() == "shards") return Ok(ConnectShards({servers_[0].address(), servers_[1].address()}, options));
    options.transport = GetParam();
    return Ok(Connect(servers_[0].address(), options));
  }

  // Creates the table, and starts actors that together append each value below kActors * kStepsEach once.
  std::vector<std::jthread> StartActors(const Client& client, int64_t capacity, const Sampler& sampler) const {
    Table table = CountingTable(kActors / std::ssize(servers_), capacity);
    table.samplers = {sampler};
    Ok(client.CreateTable(table));
    std::vector<std::jthread> actors;
    actors.reserve(kActors);
    for (int64_t env = 0; env < kActors; ++env) {
      actors.emplace_back([env, writer = Ok(client.NewWriterFor("t", {env}))]() mutable {
        for (int64_t step = 0; step < kStepsEach; ++step)
          AppendCounting(writer, env, env * kStepsEach + step, 1, false);
        Ok(writer.Close());
      });
    }
    return actors;
  }

  std::vector<Server> servers_;
};

INSTANTIATE_TEST_SUITE_P(On, ConcurrentClientsTest, testing::Values("local", "grpc", "shm", "shards"),
                         [](const auto& test) { return test.param; });

TEST_P(ConcurrentClientsTest, LearnersThatKeepClosingTheirStreamsGetEachSliceOfAQueueOnce) {
  constexpr int64_t kLearners = 3;
  constexpr int64_t kBatchSize = 2;
  const Client shared = NewClient();
  const std::vector<std::jthread> actors = StartActors(shared, 16, {"fifo", Queue{.length = 1, .period = 1}});
  std::vector<int64_t> taken(kActors * kStepsEach);
  std::atomic<int64_t> next_place = 0;
  const auto learn = [&](const Client& client) {
    for (int64_t round = 0; round < std::ssize(taken) / (kLearners * 4 * kBatchSize); ++round) {
      BatchStream stream = Ok(client.Stream("t", {.batch_size = kBatchSize, .sampler = "fifo", .prefetch = round % 3}));
      for (int i = 0; i < 4; ++i) {
        std::ranges::copy(Values<int64_t>(Ok(stream.Next()).at("k")), &taken[next_place.fetch_add(kBatchSize)]);
      }
    }
  };
  {
    const std::array<std::jthread, kLearners> learners = {std::jthread(learn, shared), std::jthread(learn, shared),
                                                          std::jthread(learn, NewClient())};
  }
  std::vector<int64_t> appended(taken.size());
  std::iota(appended.begin(), appended.end(), 0);
  std::ranges::sort(taken);
  EXPECT_EQ(taken, appended);
  EXPECT_EQ(Ok(shared.Info("t")).sampled, std::ssize(taken));
}

TEST_P(ConcurrentClientsTest, StreamsSeeWholeRowsWhilePrioritiesAreUpdated) {
  const Client client = NewClient();
  const std::vector<std::jthread> actors = StartActors(client, 32, {"per", Prioritized{}});
  const auto learn = [&](const std::string& sampler) {
    BatchStream stream = Ok(client.Stream("t", {.batch_size = 4, .sampler = sampler}));
    for (int round = 0; round < 40; ++round) {
      const Batch batch = Ok(stream.Next());
      for (int64_t i = 0; i < batch.batch_size(); ++i) {
        EXPECT_EQ(batch.at("k").data<int64_t>()[i],
                  batch.env().data<int64_t>()[i] * kStepsEach + batch.start().data<int64_t>()[i]);
      }
      Ok(client.UpdatePriorities("t", batch.ids(), Own<double>({1.0 + round}, {})));
    }
  };
  const std::array learners = {std::jthread(learn, "per"), std::jthread(learn, "per"), std::jthread(learn, "")};
}

TEST_P(ConcurrentClientsTest, WithConfirmByHandABatchThatDiesUnconfirmedGoesBack) {
  const Client client = NewClient();
  StartActors(client, kStepsEach, {"fifo", Queue{.length = 1, .period = 1}});
  const Client by_hand = NewClient({.confirm_by_hand = true});
  const auto draw = [&] { return Ok(by_hand.Sample("t", {.batch_size = 3, .sampler = "fifo"})); };
  draw();
  EXPECT_EQ(Ok(by_hand.Info("t")).sampled, 0);
  const Batch kept = draw();
  kept.Confirm();
  kept.PutBack();
  EXPECT_EQ(Ok(by_hand.Info("t")).sampled, 3);
}

}  // namespace
}  // namespace replayring::test
