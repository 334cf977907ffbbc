// The resident memory of a server with a full table, against the bytes of its steps.
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "bench/fill.h"
#include "bench/harness.h"
#include "core/schema.h"
#include "replayring/server.h"

namespace replayring::bench {
namespace {

double ResidentBytes() {
  double total_pages = 0;
  double resident_pages = 0;
  Require(static_cast<bool>(std::ifstream("/proc/self/statm") >> total_pages >> resident_pages), "reading statm");
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

}  // namespace

void BenchMemory() {
  constexpr double kTarget = 1.05;
  constexpr double kMiB = 1 << 20;
  const Workload& workload = FindWorkload("vector");
  const Table& table = workload.table;
  const double before = ResidentBytes();
  const Server server = Require(Server::Start({table}, {.threads = kThreads}));
  const Client client = Require(server.client());
  FillTable(client, table, [](int64_t /*first_step*/, const Arrays& /*steps*/) {});
  Require(client.Sample(table.name, {.batch_size = workload.batch_size, .length = workload.length}));
  Require(Require(client.Info(table.name)).steps == table.num_envs * table.capacity, "the table is full");

  const double used = ResidentBytes() - before;
  const auto payload = static_cast<double>(table.num_envs * table.capacity * RowBytes(table));
  fmt::print("Memory of a server with a full vector table, after a sample\n");
  fmt::print("  {:.1f} MiB for {:.1f} MiB of steps: {:.3f}x (target {}x: {})\n", used / kMiB, payload / kMiB,
             used / payload, kTarget, Verdict(used / payload <= kTarget));
}

}  // namespace replayring::bench
