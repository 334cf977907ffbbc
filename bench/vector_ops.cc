// Each hand-vectorized kernel against the plain loop that it replaces, on one thread.
#include "core/device/cpu/vector_ops.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "bench/harness.h"
#include "core/base/random.h"
#include "core/device/cpu/floats.h"
#include "core/device/plan.h"
#include "core/os/pages.h"

namespace replayring::bench {
namespace {

constexpr int64_t kElements = 16'384;

// Each function writes `bytes` to the memory that it is given.
void Compare(
    const std::string& name, int64_t bytes, const std::function<void(std::byte*)>& plain,
    const std::function<void(std::byte*)>& vector, const std::function<void()>& prepare = [] {}) {
  prepare();
  std::vector<std::byte> expected(bytes);
  std::vector<std::byte> actual(bytes);
  plain(expected.data());
  vector(actual.data());
  Require(expected == actual, name + " agrees with the plain loop");
  const std::vector<double> times =
      Race({{"plain", [&] { plain(actual.data()); }, prepare}, {"vector", [&] { vector(actual.data()); }, prepare}},
           /*seconds=*/0.2);
  fmt::print("  {:<26}{:>8.1f}{:>9.1f}{:>9.1f}x\n", name, times[0], times[1], times[0] / times[1]);
}

template <typename From, typename To>
void CompareConversion(const std::string& name, void (*kernel)(const std::byte*, int64_t, std::byte*)) {
  Random random(1);
  std::vector<From> values(kElements);
  for (From& value : values) value = static_cast<From>(static_cast<double>(random.Below(25'000)) / 100);
  Compare(
      name, kElements * sizeof(To),
      [&](std::byte* out) { std::ranges::transform(values, reinterpret_cast<To*>(out), [](From x) { return To(x); }); },
      [&](std::byte* out) { kernel(reinterpret_cast<const std::byte*>(values.data()), kElements, out); });
}

// From a ring far larger than the caches. The plain loop prefetches too, and calls memcpy for each run.
void CompareShortRuns(int64_t run_bytes) {
  constexpr int64_t kRingBytes = int64_t{256} << 20;
  constexpr int64_t kRuns = 2048;
  constexpr int64_t kAhead = 4;
  const int64_t capacity = kRingBytes / run_bytes;
  const Buffer ring = Require(MapPages(kRingBytes, /*huge=*/true));
  Random random(1);
  std::generate_n(reinterpret_cast<uint64_t*>(ring.get()), kRingBytes / 8, [&] { return random.Next(); });
  const std::vector<int64_t> envs(kRuns);
  std::vector<int64_t> starts(kRuns);
  const ColumnView column{ring.get(), 0, run_bytes};
  const std::shared_ptr<Executor> executor = MakeTbbExecutor(1);
  const auto plain = [&](std::byte* out) {
    for (int64_t i = 0; i < kRuns; ++i) {
      const std::byte* later = column.Row(0, starts[std::min(i + kAhead, kRuns - 1)]);
      for (int64_t offset = 0; offset < run_bytes + 63; offset += 64) __builtin_prefetch(later + offset);
      std::memcpy(out + i * run_bytes, column.Row(0, starts[i]), run_bytes);
    }
  };
  const auto vector = [&](std::byte* out) {
    RunGather({capacity, 1, envs, starts, {}, {{column, out, run_bytes, run_bytes}}}, *executor);
  };
  Compare(fmt::format("gather of {}-byte runs", run_bytes), kRuns * run_bytes, plain, vector,
          [&] { std::ranges::generate(starts, [&] { return random.Below(capacity - 1); }); });
}

}  // namespace

void BenchVectorOps() {
  fmt::print("Vector kernels against plain loops, in microseconds\n");
  fmt::print("  {:<26}{:>8}{:>9}{:>10}\n", "", "plain", "Highway", "speed-up");
  for (const int64_t bytes : {8, 152, 400}) CompareShortRuns(bytes);
  Compare(
      "step numbers", kElements * sizeof(int64_t),
      [](std::byte* out) {
        for (int64_t i = 0; i < kElements; ++i) reinterpret_cast<int64_t*>(out)[i] = 7 + i;
      },
      [](std::byte* out) { FillSteps(7, kElements, reinterpret_cast<int64_t*>(out)); });
  CompareConversion<float, Float16>("float32 to float16", Float32ToFloat16);
  CompareConversion<float, BFloat16>("float32 to bfloat16", Float32ToBFloat16);
  CompareConversion<Float16, float>("float16 to float32", Float16ToFloat32);
  CompareConversion<uint8_t, float>("uint8 to float32", UInt8ToFloat32);
}

}  // namespace replayring::bench
