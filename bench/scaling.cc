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

// Two writers of different tables share nothing, and so show what the machine allows.
void CompareWriterThreads(const Client& client) {
  constexpr int64_t kRowBytes = int64_t{4} * 84 * 84;
  constexpr int kRows = 4096;
  for (const char* name : {"one", "other"}) Fill(client, {name, {{"obs", DType::kUInt8, {kRowBytes}}}, 2, 10'000});
  std::array writers = {Require(client.NewWriter("one", 1)), Require(client.NewWriter("one", 1)),
                        Require(client.NewWriter("other", 1))};
  for (const int64_t at_once : {1, 8}) {
    const auto append = [&](const std::vector<int>& chosen) {
      std::vector<std::jthread> running;
      running.reserve(chosen.size());
      for (const int i : chosen) {
        running.emplace_back([&, i] {
          const std::vector<uint8_t> rows(at_once * kRowBytes, 1);
          const Arrays steps = {{"obs", Array::Of(rows.data(), {1, at_once, kRowBytes})}};
          for (int64_t k = 0; k < kRows / std::ssize(chosen); k += at_once) Require(writers[i].Extend(steps));
        });
      }
    };
    const std::vector<double> times =
        Race({{"", [&] { append({0}); }}, {"", [&] { append({0, 1}); }}, {"", [&] { append({0, 2}); }}}, /*seconds=*/3);
    fmt::print(
        "  rows of 28 KB, {} a call: {:.2f} us each. Two threads are {:.2f}x as fast, or {:.2f}x on two tables\n",
        at_once, times[0] / kRows, times[0] / times[1], times[0] / times[2]);
  }
  for (const char* name : {"one", "other"}) Require(client.DeleteTable(name));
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
        {name, [&client, name] { Require(client.Sample(name, {.batch_size = 256, .length = 2})); }, append});
  }
  const std::vector<double> times = Race(contenders, /*seconds=*/3);
  fmt::print("  256 slices of 2: {:.1f} us from 64 environments, {:.1f} from 65,536: {:.2f}x the time\n", times[0],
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

// Prints the CPU time of run(count) for three counts, each ten times the last.
void CompareTenTimes(std::string_view what, int64_t least, const std::function<void(int64_t)>& run) {
  constexpr int kRounds = 3;
  const std::array counts = {least, 10 * least, 100 * least};
  std::array<double, counts.size()> ms = {};
  for (size_t i = 0; i < counts.size(); ++i) {
    std::array<double, kRounds> rounds = {};
    for (double& round : rounds) {
      const std::clock_t before = std::clock();
      run(counts[i]);
      round = 1000.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    }
    std::ranges::sort(rounds);
    ms[i] = rounds[kRounds / 2];
  }
  fmt::print("  {} {}: {:.1f} ms of CPU. {}: {:.1f}x that. {}: {:.1f}x again\n", counts[0], what, ms[0], counts[1],
             ms[1] / ms[0], counts[2], ms[2] / ms[1]);
}

}  // namespace

void BenchScaling() {
  const Server server = Require(Server::Start({}, {.threads = kThreads}));
  const Client client = Require(server.client());
  fmt::print("Scaling, on the local transport\n");
  CompareWriterThreads(client);
  CompareDraws(client);
  CompareTenTimes("environments", 1000, [&](int64_t count) { RunLifetime(client, 1, 1, count); });
  CompareTenTimes("writers", 100, [&](int64_t count) { RunLifetime(client, 1, count, 1); });
  CompareTenTimes("tables", 100, [&](int64_t count) { RunLifetime(client, count, 1, 1); });
}

}  // namespace replayring::bench
