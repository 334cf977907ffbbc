// Runs the named benchmarks, or all. docs/performance.md gives the method.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "bench/harness.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a failure may end a benchmark.
  namespace bench = replayring::bench;
  struct Benchmark {
    std::string_view name;
    void (*run)();
  };
  // Memory comes first, while nothing else has been allocated and freed.
  constexpr auto kBenchmarks = std::to_array<Benchmark>({{"memory", bench::BenchMemory},
                                                         {"gather", bench::BenchGather},
                                                         {"kernels", bench::BenchKernels},
                                                         {"overheads", bench::BenchOverheads},
                                                         {"scaling", bench::BenchScaling},
                                                         {"scatter", bench::BenchScatter},
                                                         {"selection", bench::BenchSelection},
                                                         {"vector-ops", bench::BenchVectorOps}});
  const std::vector<std::string_view> wanted(argv + 1, argv + argc);
  for (const std::string_view name : wanted) {
    bench::Require(std::ranges::find(kBenchmarks, name, &Benchmark::name) != kBenchmarks.end(),
                   fmt::format("there is no benchmark {}; ./run help lists them", name));
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  for (const Benchmark& benchmark : kBenchmarks) {
    if (!wanted.empty() && std::ranges::find(wanted, benchmark.name) == wanted.end()) continue;
    benchmark.run();
    fmt::print("\n");
  }
}
