// The kernels against plain loops, with every instruction set that this CPU has.
#include <hwy/targets.h>

#include <bit>
#include <cstring>

#include "core/device/copy.h"
#include "core/device/cpu/floats.h"
#include "core/device/cpu/vector_ops.h"
#include "core/device/plan.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

class KernelsTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  std::vector<std::byte> RandomBytes(int64_t count) {
    std::vector<std::byte> bytes(count);
    for (std::byte& value : bytes) value = static_cast<std::byte>(random_.Next());
    return bytes;
  }

  Random random_{1};
  PlainThreads threads_{3};
};

INSTANTIATE_TEST_SUITE_P(With, KernelsTest, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& test) { return std::string(hwy::TargetName(test.param)); });

TEST_P(KernelsTest, RunsOfEverySizeAndAlignmentAreCopiedExactly) {
  for (int64_t bytes = 1; bytes < 2200; bytes += bytes < 200 ? 1 : 37) {
    const std::vector<std::byte> in = RandomBytes(3 * bytes);
    std::vector<std::byte> ring(3 * bytes);
    std::vector<std::byte> out(3 * bytes);
    const ColumnView column{ring.data(), bytes, bytes};
    RunAppend({.runs = {{2, 0, 0, 1}, {1, 0, 1, 1}, {0, 0, 2, 1}}, .copies = {{in.data(), column}}}, threads_);
    const std::vector<int64_t> envs = {2, 1, 0};
    const std::vector<int64_t> starts = {0, 0, 0};
    RunGather({1, 1, envs, starts, {}, {{column, out.data(), bytes, bytes}}}, threads_);
    ASSERT_TRUE(out == in) << bytes << " bytes";
  }
}

TEST_P(KernelsTest, ALargeAppendOfUnalignedRowsChangesNothingBesideThem) {
  constexpr int32_t kEnvs = 1000;
  for (const int64_t row : {300, 304, 320, 5001}) {
    const std::vector<std::byte> in = RandomBytes(kEnvs * row);
    std::vector<std::byte> rings(kEnvs * 3 * row, std::byte{1});
    std::vector<std::byte> expected = rings;
    AppendPlan plan{.runs = {}, .copies = {{in.data(), {rings.data(), 3 * row, row}}}};
    for (int32_t env = 0; env < kEnvs; ++env) {
      plan.runs.push_back({env, 1, env, 1});
      std::memcpy(&expected[(env * 3 + 1) * row], &in[env * row], row);
    }
    RunAppend(plan, threads_);
    ASSERT_TRUE(rings == expected) << row << " bytes a row";
  }
}

// Large enough for streaming stores, and with so few slices that each is cut along time.
TEST_P(KernelsTest, AFewHugeSlicesWrapAndPadAcrossTasks) {
  constexpr int64_t kCapacity = 700, kRow = 10'007, kLength = 600;
  std::vector<std::byte> ring = RandomBytes(kCapacity * kRow);
  const std::vector<int64_t> envs = {0, 0, 0};
  const std::vector<int64_t> starts = {3, 1100, 2099};
  const std::vector<int32_t> valid = {600, 450, 2};
  std::vector<std::byte> out(3 * kLength * kRow, std::byte{1});
  RunGather({kCapacity, kLength, envs, starts, valid, {{{ring.data(), 0, kRow}, out.data(), kLength * kRow, kRow}}},
            threads_);
  const std::vector<std::byte> zeros(kRow);
  for (int64_t row = 0; row < 3 * kLength; ++row) {
    const int64_t b = row / kLength, t = row % kLength;
    const std::byte* expected = t < valid[b] ? &ring[(starts[b] + t) % kCapacity * kRow] : zeros.data();
    ASSERT_EQ(std::memcmp(&out[row * kRow], expected, kRow), 0) << "slice " << b << ", row " << t;
  }
}

template <typename From, typename To>
void ExpectLikeACast(void (*kernel)(const std::byte*, int64_t, std::byte*), const std::vector<std::byte>& in) {
  const int64_t count = (std::ssize(in) - 1) / int64_t{sizeof(From)};
  std::vector<std::byte> out(count * sizeof(To) + 1);
  kernel(in.data() + 1, count, out.data() + 1);
  for (int64_t i = 0; i < count; ++i) {
    From value;
    To actual;
    std::memcpy(&value, &in[1 + i * sizeof(From)], sizeof(From));
    std::memcpy(&actual, &out[1 + i * sizeof(To)], sizeof(To));
    const auto want = static_cast<float>(static_cast<To>(value));
    const auto got = static_cast<float>(actual);
    ASSERT_TRUE(std::isnan(want) ? std::isnan(got) : std::bit_cast<uint32_t>(want) == std::bit_cast<uint32_t>(got))
        << want << " became " << got;
  }
}

TEST_P(KernelsTest, VectorConversionsRoundLikeScalarOnes) {
  const std::vector<std::byte> noise = RandomBytes(1 + 8 * 100'003);
  ExpectLikeACast<float, Float16>(Float32ToFloat16, noise);
  ExpectLikeACast<float, BFloat16>(Float32ToBFloat16, noise);
  ExpectLikeACast<Float16, float>(Float16ToFloat32, noise);
  ExpectLikeACast<uint8_t, float>(UInt8ToFloat32, noise);
}

TEST_P(KernelsTest, StepNumbersFillExactlyTheirRange) {
  for (int64_t count = 0; count < 40; ++count) {
    std::vector<int64_t> steps(count + 1, -1);
    FillSteps(int64_t{1} << 40, count, steps.data());
    for (int64_t i = 0; i <= count; ++i) ASSERT_EQ(steps[i], i < count ? (int64_t{1} << 40) + i : -1);
  }
}

TEST(ConvertTest, ADoubleJustPastATieRoundsOnceToBFloat16) {
  constexpr double kTie = 1 + 1.0 / 256;  // Halfway between 1 and the next bfloat16.
  EXPECT_EQ(static_cast<float>(BFloat16(kTie)), 1);
  EXPECT_EQ(static_cast<float>(BFloat16(kTie + 1e-12)), 1 + 1.0F / 128);
  EXPECT_EQ(static_cast<float>(BFloat16(-kTie + 1e-12)), -1);
}

TEST(ConvertTest, IntegersAreRefusedJustPastTheirRange) {
  const auto copy = [](auto value, auto target) { return CopyArray(Array::Of(&value, {}), Array::Of(&target, {})); };
  const auto misfit = Fails(absl::StatusCode::kInvalidArgument, "does not fit");
  Ok(copy(int64_t{-128}, int8_t{}));
  Ok(copy(uint64_t{INT64_MAX}, int64_t{}));
  EXPECT_THAT(copy(int64_t{-129}, int8_t{}), misfit);
  EXPECT_THAT(copy(uint8_t{128}, int8_t{}), misfit);
  EXPECT_THAT(copy(int8_t{-1}, uint64_t{}), misfit);
  EXPECT_THAT(copy(uint64_t{INT64_MAX} + 1, int64_t{}), misfit);
}

}  // namespace
}  // namespace replayring::test
