// Each hand-vectorized kernel against the plain loop that it replaces, on one thread and in cache.
#include "core/kernels/cpu/vector_ops.h"

#include <fmt/format.h>

#include <cstring>

#include "bench/harness.h"
#include "core/kernels/cpu/floats.h"
#include "core/kernels/plan.h"
#include "core/random.h"

namespace replayring::bench {
namespace {

constexpr int64_t kElements = 16'384;

// Each function writes `bytes` to the memory that it is given.
void Compare(const std::string& name, int64_t bytes, const std::function<void(std::byte*)>& plain,
             const std::function<void(std::byte*)>& vector) {
  std::vector<std::byte> expected(bytes);
  std::vector<std::byte> actual(bytes);
  plain(expected.data());
  vector(actual.data());
  Require(expected == actual, name + " agrees with the plain loop");
  const std::vector<double> times =
      Race({{"plain", [&] { plain(actual.data()); }}, {"vector", [&] { vector(actual.data()); }}}, /*seconds=*/0.2);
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

void CompareShortRuns(int64_t row_bytes) {
  constexpr int64_t kRuns = 512;
  constexpr int64_t kCapacity = 64;
  Random random(1);
  std::vector<std::byte> ring(kCapacity * row_bytes);
  for (std::byte& value : ring) value = static_cast<std::byte>(random.Next());
  const std::vector<int64_t> envs(kRuns);
  std::vector<int64_t> starts(kRuns);
  for (int64_t& start : starts) start = static_cast<int64_t>(random.Below(kCapacity));
  const Column column{ring.data(), 0, row_bytes};
  const std::shared_ptr<Executor> executor = MakeTbbExecutor(1);
  Compare(
      fmt::format("gather of {}-byte runs", row_bytes), kRuns * row_bytes,
      [&](std::byte* out) {
        for (int64_t i = 0; i < kRuns; ++i) {
          std::memcpy(out + i * row_bytes, column.Row(envs[i], starts[i] % kCapacity), row_bytes);
        }
      },
      [&](std::byte* out) { RunGather({kCapacity, 1, envs, starts, {}, {{column, out, row_bytes, row_bytes}}}, *executor); });
}

}  // namespace

void BenchVectorOps() {
  fmt::print("Vector kernels against plain loops, in microseconds\n");
  fmt::print("  {:<26}{:>8}{:>9}{:>10}\n", "", "plain", "Highway", "speed-up");
  for (const int64_t bytes : {100, 400, 1500}) CompareShortRuns(bytes);
  Compare(
      "step numbers", kElements * sizeof(int64_t),
      [](std::byte* out) {
        for (int64_t i = 0; i < kElements; ++i) reinterpret_cast<int64_t*>(out)[i] = 7 + i;
      },
      [](std::byte* out) { FillSteps(7, kElements, reinterpret_cast<int64_t*>(out)); });
  CompareConversion<double, float>("float64 to float32", Float64ToFloat32);
  CompareConversion<float, Float16>("float32 to float16", Float32ToFloat16);
  CompareConversion<float, BFloat16>("float32 to bfloat16", Float32ToBFloat16);
  CompareConversion<Float16, float>("float16 to float32", Float16ToFloat32);
  CompareConversion<uint8_t, float>("uint8 to float32", UInt8ToFloat32);
}

}  // namespace replayring::bench
