// What a server and its remote clients cost besides copying: page faults in the steady state, and CPU time at rest.
// They share this process, so each figure is for both sides together.
#include <fmt/format.h>
#include <sys/resource.h>

#include <ctime>
#include <thread>

#include "bench/fill.h"
#include "bench/harness.h"
#include "core/request/schema.h"
#include "replayring/server.h"

namespace replayring::bench {
namespace {

int64_t PageFaults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt;
}

void PrintFaults(const std::string& name, int64_t payload_bytes, const std::function<void()>& call) {
  constexpr int kCalls = 300;
  constexpr int64_t kPage = 4096;
  for (int i = 0; i < kCalls; ++i) call();
  const int64_t before = PageFaults();
  for (int i = 0; i < kCalls; ++i) call();
  fmt::print("  {:<14}{:>6.2f} page faults for a payload of {} pages\n", name,
             static_cast<double>(PageFaults() - before) / kCalls, payload_bytes / kPage);
}

}  // namespace

void BenchOverheads() {
  const Workload& workload = FindWorkload("vector");
  const Table& table = workload.table;
  const Server server = Require(Server::Start({table}, {.threads = kThreads}));
  FillTable(Require(server.client()), table, [](int64_t /*first_step*/, const Arrays& /*steps*/) {});
  const Client shm = Require(Connect(server.address(), {.transport = "shm"}));
  const Client grpc = Require(Connect(server.address(), {.transport = "grpc"}));
  Require(shm.transport() == "shm" && grpc.transport() == "grpc", "the transports are the ones asked for");
  const int64_t size = workload.batch_size;
  const int64_t length = workload.length;

  fmt::print("Overheads of the vector workload in the steady state\n");
  PrintFaults("shm sample", size * length * RowBytes(table),
              [&] { Require(shm.Sample(table.name, {.batch_size = size, .length = length})); });
  BatchStream stream = Require(grpc.Stream(table.name, {.batch_size = size, .length = length}));
  PrintFaults("gRPC stream", size * length * RowBytes(table), [&] { Require(stream.Next()); });
  Writer writer = Require(grpc.NewWriter(table.name, table.num_envs));
  const Batch steps = Require(shm.Sample(table.name, {.batch_size = table.num_envs, .length = length}));
  PrintFaults("gRPC extend", table.num_envs * length * RowBytes(table),
              [&] { Require(writer.Extend(steps.fields())); });
  Require(writer.Flush());

  constexpr int kRestSeconds = 10;
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(kRestSeconds));
  fmt::print("  {:<14}{:>6.3f}% of a core, with the writer, the stream and the learner connected\n", "at rest",
             100.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / kRestSeconds);
}

}  // namespace replayring::bench
