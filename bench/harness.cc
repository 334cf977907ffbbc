#include "bench/harness.h"

#include <algorithm>
#include <cstdlib>

#include "core/base/mutex.h"
#include "core/base/status.h"

namespace replayring::bench {

const Workload& FindWorkload(std::string_view name) {
  static const auto* const kWorkloads = [] {
    const Table scalar{"bench", {{"value", DType::kFloat32}}, 40, 1'000'000};
    const Table vector{"bench",
                       {{"obs", DType::kFloat32, {76}}, {"action", DType::kFloat32, {19}}, {"reward", DType::kFloat32}},
                       64,
                       65'536};
    const Table pixels{"bench",
                       {{"obs", DType::kUInt8, {84, 84}}, {"action", DType::kInt64}, {"reward", DType::kFloat32}},
                       16,
                       16'384};
    return new std::vector<Workload>{{"scalar", scalar, 5120, 100},
                                     {"vector", vector, 256, 64},
                                     {"transition", vector, 1024, 2},
                                     {"pixels", pixels, 64, 80}};
  }();
  const auto found = std::ranges::find(*kWorkloads, name, &Workload::name);
  RR_CHECK(found != kWorkloads->end());
  return *found;
}

std::vector<double> Race(const std::vector<Contender>& contenders, double seconds) {
  constexpr int kRunsPerTurn = 8;
  constexpr int kLeastRounds = 6;
  std::vector<std::vector<double>> times(contenders.size());
  const Clock::time_point end = Clock::now() + ToDuration(seconds);
  for (int round = 0; round < kLeastRounds || Clock::now() < end; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      for (int run = 0; run < kRunsPerTurn; ++run) {
        if (contenders[i].prepare) contenders[i].prepare();
        const Clock::time_point began = Clock::now();
        contenders[i].run();
        const std::chrono::duration<double, std::micro> took = Clock::now() - began;
        if (round > 0) times[i].push_back(took.count());  // The first round warms up.
      }
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& series : times) {
    std::ranges::sort(series);
    medians.push_back(series[series.size() / 2]);
  }
  return medians;
}

void PrintAgainstLibtorch(const std::string& name, double ours, double theirs, const std::string& their_form) {
  fmt::print("  {:<33}{:>9.2f}{:>10.2f} {:<13}{:>6.2f}x ({})\n", name, ours, theirs, their_form, theirs / ours,
             Verdict(ours <= theirs));
}

void Require(bool condition, const std::string& what) {
  if (condition) return;
  fmt::print(stderr, "benchmark failed: {}\n", what);
  std::_Exit(1);
}

void Require(const absl::Status& status) { Require(status.ok(), status.ToString()); }

}  // namespace replayring::bench
