// The resident memory of a server with a full table, against the bytes of its steps.
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "bench/fill.h"
#include "bench/harness.h"
#include "core/request/schema.h"
#include "replayring/server.h"

namespace replayring::bench {
namespace {

double ResidentBytes() {
  double total_pages = 0;
  double resident_pages = 0;
  Require(static_cast<bool>(std::ifstream("/proc/self/statm") >> total_pages >> resident_pages), "reading statm");
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// For each step of a full table, after `draw` has used it.
double BytesPerStep(const Table& table, const std::function<void(const Client&)>& draw) {
  const double before = ResidentBytes();
  const Server server = Require(Server::Start({table}, {.threads = kThreads}));
  const Client client = Require(server.client());
  FillTable(client, table, [](int64_t /*first_step*/, const Arrays& /*steps*/) {});
  draw(client);
  const int64_t steps = table.num_envs * table.capacity;
  Require(Require(client.Info(table.name)).steps == steps, "the table is full");
  return (ResidentBytes() - before) / static_cast<double>(steps);
}

}  // namespace

void BenchMemory() {
  constexpr double kTarget = 1.05;
  constexpr double kStackedTarget = 7300;
  fmt::print("Memory of a server with a full table, after a sample\n");
  const Workload& vector = FindWorkload("vector");
  const double used = BytesPerStep(vector.table, [&](const Client& client) {
    Require(client.Sample(vector.table.name, {.batch_size = vector.batch_size, .length = vector.length}));
  });
  const double ratio = used / static_cast<double>(RowBytes(vector.table));
  fmt::print("  vector: {:.1f} bytes a step, {:.3f}x its payload ({}x: {})\n", used, ratio, kTarget,
             Verdict(ratio <= kTarget));

  Table pixels = FindWorkload("pixels").table;
  pixels.samplers = {{"per", Prioritized{.n_step = 3, .history = 3}}};
  const double stacked = BytesPerStep(pixels, [&](const Client& client) {
    Require(client.SampleTransitions(pixels.name, {.batch_size = 256, .sampler = "per", .stack = {{"obs", 4}}}));
  });
  fmt::print("  pixels, prioritized and stacked by 4: {:.0f} bytes a step ({}: {})\n", stacked, kStackedTarget,
             Verdict(stacked <= kStackedTarget));
}

}  // namespace replayring::bench
