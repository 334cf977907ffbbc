// How the cost of appends and draws grows with the number of writers, environments and tables.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <thread>

#include "bench/fill.h"
#include "bench/harness.h"
#include "replayring/server.h"

namespace replayring::bench {
namespace {

constexpr int64_t kObs = 17;

Table VectorTable(const std::string& name, int64_t num_envs, int64_t capacity) {
  return {name, {{"obs", DType::kFloat32, {kObs}}, {"reward", DType::kFloat32}}, num_envs, capacity};
}

// One step for each of a writer's environments.
class VectorStep {
 public:
  explicit VectorStep(int64_t envs)
      : values_(envs * kObs, 1),
        step_{{"obs", Array::Of(values_.data(), {envs, kObs})}, {"reward", Array::Of(values_.data(), {envs})}} {}

  void AppendTo(Writer& writer) const { Require(writer.Append(step_)); }

 private:
  std::vector<float> values_;
  Arrays step_;
};

void Fill(const Client& client, const Table& table) {
  Require(client.CreateTable(table));
  FillTable(client, table, [](int64_t /*first_step*/, const Arrays& /*steps*/) {});
}

void CompareWriterThreads(const Client& client) {
  constexpr int64_t kRowBytes = int64_t{4} * 84 * 84;
  constexpr int kAppends = 4000;
  const Table table{"wide", {{"obs", DType::kUInt8, {kRowBytes}}}, 2, 10'000};
  Fill(client, table);
  std::array writers = {Require(client.NewWriter("wide", 1)), Require(client.NewWriter("wide", 1))};
  const auto append = [&](int threads) {
    std::vector<std::jthread> running;
    running.reserve(threads);
    for (int i = 0; i < threads; ++i) {
      running.emplace_back([&, i] {
        const std::vector<uint8_t> row(kRowBytes, 1);
        const Arrays step = {{"obs", Array::Of(row.data(), {1, kRowBytes})}};
        for (int k = 0; k < kAppends / threads; ++k) Require(writers[i].Append(step));
      });
    }
  };
  const std::vector<double> times = Race({{"", [&] { append(1); }}, {"", [&] { append(2); }}}, /*seconds=*/3);
  fmt::print("  rows of 28 KB: {:.2f} us each from one thread, {:.2f} from two: {:.2f}x as fast\n", times[0] / kAppends,
             times[1] / kAppends, times[0] / times[1]);
  Require(client.DeleteTable("wide"));
}

// Both tables hold as many steps, and every environment gets one between two draws.
void CompareDraws(const Client& client) {
  constexpr int64_t kSteps = int64_t{1} << 23;
  std::vector<Contender> contenders;
  for (const int64_t num_envs : {64, 65'536}) {
    const std::string name = std::to_string(num_envs);
    Fill(client, VectorTable(name, num_envs, kSteps / num_envs));
    // So that both do the same to the caches, the small table gets as many steps as the large one.
    auto append = [writer = std::make_shared<Writer>(Require(client.NewWriter(name, num_envs))),
                   step = std::make_shared<VectorStep>(num_envs), num_envs] {
      for (int64_t i = 0; i < 65'536 / num_envs; ++i) step->AppendTo(*writer);
    };
    contenders.push_back(
        {name, [&client, name] { Require(client.SampleTransitions(name, {.batch_size = 256})); }, append});
  }
  const std::vector<double> times = Race(contenders, /*seconds=*/3);
  fmt::print("  256 transitions: {:.1f} us from 64 environments, {:.1f} from 65,536: {:.2f}x the time\n", times[0],
             times[1], times[1] / times[0]);
  for (const Contender& contender : contenders) Require(client.DeleteTable(contender.name));
}

// Creates the tables and their writers, has each writer append 200 times, with a draw after every tenth append to a
// table, and closes it all.
void RunLifetime(const Client& client, int64_t tables, int64_t writers_each, int64_t envs_each) {
  constexpr int kRounds = 200;
  const VectorStep step(envs_each);
  std::vector<Writer> writers;
  for (int64_t table = 0; table < tables; ++table) {
    const std::string name = std::to_string(table);
    Require(client.CreateTable(VectorTable(name, writers_each * envs_each, kRounds / 2)));
    for (int64_t i = 0; i < writers_each; ++i) writers.push_back(Require(client.NewWriter(name, envs_each)));
  }
  for (int round = 0; round < kRounds; ++round) {
    for (int64_t i = 0; i < std::ssize(writers); ++i) {
      step.AppendTo(writers[i]);
      if ((round + i) % 10 == 0) Require(client.Sample(std::to_string(i / writers_each), {.batch_size = 32}));
    }
  }
  for (Writer& writer : writers) Require(writer.Close());
  for (int64_t table = 0; table < tables; ++table) Require(client.DeleteTable(std::to_string(table)));
}

void CompareTenTimes(std::string_view what, int64_t count, const std::function<void(int64_t)>& run) {
  constexpr int kRounds = 7;
  std::array<std::vector<double>, 2> seconds;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < seconds.size(); ++i) {
      const std::clock_t before = std::clock();
      run(i == 0 ? count : 10 * count);
      seconds[i].push_back(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC);
    }
  }
  for (std::vector<double>& series : seconds) std::ranges::sort(series);
  const double few = seconds[0][kRounds / 2];
  const double many = seconds[1][kRounds / 2];
  fmt::print("  {} {}: {:.0f} ms of CPU, and ten times as many: {:.0f}, or {:.1f}x\n", count, what, 1000 * few,
             1000 * many, many / few);
}

}  // namespace

void BenchScaling() {
  const Server server = Require(Server::Start({}, {.threads = kThreads}));
  const Client client = Require(server.client());
  fmt::print("Scaling, on the local transport\n");
  CompareWriterThreads(client);
  CompareDraws(client);
  CompareTenTimes("environments", 4096, [&](int64_t count) { RunLifetime(client, 1, 1, count); });
  CompareTenTimes("writers", 400, [&](int64_t count) { RunLifetime(client, 1, count, 1); });
  CompareTenTimes("tables", 400, [&](int64_t count) { RunLifetime(client, count, 1, 1); });
}

}  // namespace replayring::bench
