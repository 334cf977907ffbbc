// The bodies of the CUDA kernels, run over a simulated grid, against the CPU kernels.
#include "core/device/cuda/gpu_kernels.h"

#include <numeric>

#include "core/request/step_flags.h"
#include "tests/support/gpu_support.h"

namespace replayring::test {
namespace {

constexpr int64_t kRings = 3;
// Each width of unit, with one unit in a row and with several.
constexpr std::array<int64_t, 12> kRowSizes = {1, 2, 4, 8, 16, 3, 6, 12, 24, 48, 129, 1040};

// One side of a comparison. Both draw the same numbers, so their arrays start out equal, outputs included.
class Side {
 public:
  Side(bool on_gpu, uint64_t seed)
      : on_gpu_(on_gpu),
        random_(seed),
        kernels_(on_gpu ? Ok(MakeGpuKernels(TestGpu(), threads_)) : MakeCpuKernels(threads_)) {}

  int64_t Draw(int64_t least, int64_t most) { return Between(random_, least, most); }

  Array Host(DType dtype, const Shape& shape) { return arrays_.emplace_back(Noise(random_, dtype, shape)); }

  Array Device(DType dtype, const Shape& shape, int64_t offset = 0) {
    Array array = Noise(random_, dtype, shape);
    // Floats of like size, or a sum would rarely need rounding.
    if (IsFloat(dtype) && Draw(0, 3) > 0) Ok(CopyArray(Noise(random_, DType::kInt16, shape), array));
    if (on_gpu_) {
      array = ToGpu(array, {.offset = offset});
      Ok(AwaitArray(array));
    }
    return arrays_.emplace_back(array);
  }

  ColumnView Ring(int64_t capacity, int64_t elements, DType dtype = DType::kUInt8) {
    const Array ring = Device(dtype, {kRings, capacity, elements});
    return {ring.bytes(), ring.strides()[0], ring.strides()[1]};
  }

  // Of episodes that are a few steps long.
  ColumnView Flags(int64_t capacity) {
    const Array flags = Host(DType::kUInt8, {kRings, capacity});
    const std::span<uint8_t> all(flags.data<uint8_t>(), flags.size());
    bool first = true;
    for (uint8_t& flag : all) {
      const bool last = Draw(0, 4) == 0;
      flag =
          kStepStored | (std::exchange(first, last) ? kStepFirst : 0) | (last ? kStepLast | (flag & kStepTerminal) : 0);
    }
    return {flags.bytes(), capacity, 1};
  }

  std::span<int64_t> List(int64_t count, int64_t least, int64_t most) {
    const std::span<int64_t> list(Host(DType::kInt64, {count}).data<int64_t>(), count);
    for (int64_t& item : list) item = Draw(least, most);
    return list;
  }

  std::unique_ptr<Launch> Prepare(Kernels::Needs needs, const std::vector<Array>& inputs = {}) {
    inputs_.clear();
    for (const Array& input : inputs) inputs_.push_back(&input);
    needs.inputs = inputs_;
    needs.output = &output_;
    return Ok(kernels_->Prepare(needs));
  }

  std::vector<Array> Finish() {
    kernels_.reset();
    return arrays_;
  }

 private:
  const bool on_gpu_;
  Random random_;
  PlainThreads threads_{1};
  std::vector<Array> arrays_;
  std::vector<const Array*> inputs_;
  GpuBlock output_{TestGpu(), nullptr};
  std::unique_ptr<Kernels> kernels_;
};

void ExpectLikeCpu(uint64_t seeds, absl::FunctionRef<void(Side&)> run) {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Side cpu(false, seed);
    Side gpu(true, seed);
    run(cpu);
    run(gpu);
    const std::vector<Array> expected = cpu.Finish();
    const std::vector<Array> actual = gpu.Finish();
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(SameBits(actual[i], expected[i])) << "seed " << seed << ", array " << i;
    }
  }
}

// Starts lie far beyond 32 bits, and all around the ring.
GatherPlan DrawSlices(Side& side, int64_t capacity, int64_t count, int64_t length) {
  constexpr int64_t kFar = int64_t{1} << 40;
  return {.capacity = capacity,
          .length = length,
          .envs = side.List(count, 0, kRings - 1),
          .starts = side.List(count, kFar, kFar + capacity),
          .flags = side.Flags(capacity)};
}

// None starts at an episode's last row.
GatherPlan DrawTransitions(Side& side, int64_t capacity, int64_t count) {
  GatherPlan plan = DrawSlices(side, capacity, count, 1);
  const std::span<int64_t> starts = side.List(count, capacity, 2 * capacity);
  for (int64_t i = 0; i < count; ++i) {
    while ((std::to_integer<uint8_t>(*plan.flags.Row(plan.envs[i], starts[i] % capacity)) & kStepLast) != 0)
      ++starts[i];
  }
  plan.starts = starts;
  return plan;
}

GatherPlan::Copy CopyInto(const GatherPlan& plan, const ColumnView& from, const Array& out) {
  const int64_t row = out.strides()[0];
  return {from, out.bytes(), plan.time_major ? row : plan.length * row,
          plan.time_major ? std::ssize(plan.envs) * row : row};
}

// With more than one frame, a stack.
void AddField(Side& side, GatherPlan& plan, const ColumnView& from, int64_t frames) {
  const Array out = side.Device(DType::kUInt8, {std::ssize(plan.envs) * plan.length, frames * from.row_bytes});
  if (frames == 1) plan.copies.push_back(CopyInto(plan, from, out));
  if (frames > 1) plan.stacks.push_back({CopyInto(plan, from, out), frames, side.Draw(0, 1) == 1});
}

struct GatherCase {
  std::span<const int64_t> row_sizes = kRowSizes;
  int64_t slices = 5;
  int64_t length = 7;
  int64_t most_frames = 1;
  bool pad = false;
};

void GatherOn(Side& side, const GatherCase& wanted) {
  constexpr int64_t kCapacity = 13;
  GatherPlan plan = DrawSlices(side, kCapacity, wanted.slices, wanted.length);
  plan.time_major = side.Draw(0, 1) == 1;
  std::vector<int32_t> valid(wanted.pad ? wanted.slices : 0);
  for (int32_t& rows : valid) rows = static_cast<int32_t>(side.Draw(1, std::min(wanted.length, kCapacity)));
  plan.valid_rows = valid;
  for (const int64_t row : wanted.row_sizes) {
    AddField(side, plan, side.Ring(kCapacity, row), side.Draw(1, wanted.most_frames));
  }
  const int64_t rows = wanted.slices * wanted.length;
  plan.flags_copy = CopyInto(plan, plan.flags, side.Host(DType::kUInt8, {rows, 1}));
  Ok(side.Prepare({.copies = std::ssize(wanted.row_sizes), .runs = wanted.slices, .stacked_rows = rows})
         ->Draw({{plan}}));
}

TEST(GpuGatherTest, SlicesWrapAroundInEitherOrderWithEveryWidthOfUnit) {
  ExpectLikeCpu(6, [](Side& side) { GatherOn(side, {}); });
}

TEST(GpuGatherTest, PaddingIsZerosEvenPastTheCapacity) {
  ExpectLikeCpu(6, [](Side& side) { GatherOn(side, {.length = side.Draw(2, 30), .pad = true}); });
}

TEST(GpuGatherTest, StacksStopAtEachEpisodesFirstRow) {
  ExpectLikeCpu(6, [](Side& side) { GatherOn(side, {.most_frames = 5}); });
}

TEST(GpuGatherTest, PaddedRowsHaveNoFrames) {
  ExpectLikeCpu(4, [](Side& side) { GatherOn(side, {.most_frames = 4, .pad = true}); });
}

TEST(GpuGatherTest, ARowMaySpanManyBlocks) {
  constexpr std::array<int64_t, 2> kHuge = {5003, 16 * 3001};
  ExpectLikeCpu(2, [&](Side& side) { GatherOn(side, {.row_sizes = kHuge, .slices = 2, .length = 3}); });
}

TEST(GpuGatherTest, TinyRowsMayEndJustBeforeAtOrAfterABlock) {
  for (const int64_t slices : {1, cuda::kUnitsPerBlock - 1, cuda::kUnitsPerBlock, cuda::kUnitsPerBlock + 1}) {
    ExpectLikeCpu(1, [&](Side& side) {
      GatherOn(side, {.row_sizes = std::span(kRowSizes).first(3), .slices = slices, .length = 1});
    });
  }
}

TEST(GpuGatherTest, OneLaunchServesAHundredFields) {
  std::vector<int64_t> sizes(100);
  std::iota(sizes.begin(), sizes.end(), 1);
  ExpectLikeCpu(1, [&](Side& side) { GatherOn(side, {.row_sizes = sizes, .slices = 3, .length = 4}); });
}

TEST(GpuTransitionsTest, ScalarAndVectorRewardsOfEveryDTypeSumAsOnTheCpu) {
  constexpr int64_t kCapacity = 11, kCount = 40;
  for (const DType dtype : AllDTypes()) {
    for (const int64_t elements : {1, 4, 7}) {
      SCOPED_TRACE(testing::Message() << elements << " of " << DTypeName(dtype));
      ExpectLikeCpu(2, [&](Side& side) {
        const DType sum = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
        GatherPlan now = DrawTransitions(side, kCapacity, kCount);
        GatherPlan next = now;
        const TransitionPlan plan{
            .next_starts = side.List(kCount, 0, 0).data(),
            .n_step = side.Draw(1, 6),
            .gamma = 0.97,
            .rewards = {{side.Ring(kCapacity, elements, dtype), dtype, side.Device(sum, {kCount, elements}).bytes()}},
            .out_discounts = side.Host(DType::kFloat32, {kCount}).data<float>(),
            .out_rows = side.Host(DType::kInt32, {kCount}).data<int32_t>()};
        next.starts = {plan.next_starts, kCount};
        now.out_envs = side.List(kCount, 0, 0).data();
        now.out_starts = side.List(kCount, 0, 0).data();
        for (const int64_t frames : {1, 3}) {
          const ColumnView field = side.Ring(kCapacity, 12);
          AddField(side, now, field, frames);
          AddField(side, next, field, frames);
        }
        Ok(side.Prepare({.copies = 5, .runs = 2 * kCount, .stacked_rows = 2 * kCount})->Draw({{now, next}, plan}));
      });
    }
  }
}

// Each ring gets several runs. Between them lie up to `most_skipped` input rows that are not stored.
void AppendOn(Side& side, int64_t most_rows, int64_t most_skipped, int64_t most_offset) {
  constexpr int32_t kCapacity = 12;
  AppendPlan plan;
  int32_t rows = 0;
  for (int32_t position = 0; position + most_rows <= kCapacity; position += most_rows + 1) {
    for (const int32_t env : {2, 0, 1}) {
      rows += side.Draw(0, most_skipped);
      plan.runs.push_back({env, position, rows, static_cast<int32_t>(side.Draw(1, most_rows))});
      rows += plan.runs.back().rows;
    }
  }
  std::vector<Array> inputs;
  for (const int64_t row : kRowSizes) {
    const int64_t offset = side.Draw(0, most_offset);
    inputs.push_back(side.Draw(0, 3) == 0 ? side.Host(DType::kUInt8, {rows, row})
                                          : side.Device(DType::kUInt8, {rows, row}, offset));
    plan.copies.push_back({inputs.back().bytes(), side.Ring(kCapacity, row)});
  }
  Ok(side.Prepare({.copies = std::ssize(inputs), .runs = std::ssize(plan.runs)}, inputs)->Append(plan));
}

TEST(GpuAppendTest, SingleRowsChangeNothingBesideThem) {
  ExpectLikeCpu(2, [](Side& side) { AppendOn(side, 1, 0, 0); });
}

TEST(GpuAppendTest, InputRowsOutsideTheRunsAreSkipped) {
  ExpectLikeCpu(6, [](Side& side) { AppendOn(side, side.Draw(1, 4), 5, 0); });
}

TEST(GpuAppendTest, MisalignedInputsGetNarrowerUnits) {
  ExpectLikeCpu(6, [](Side& side) { AppendOn(side, 3, 0, 15); });
}

// The runs crowd into one lap of each ring, across its end.
void ScatterOn(Side& side, DType dtype, bool add) {
  constexpr int64_t kCapacity = 17, kLength = 4, kRuns = 14, kOldest = 5 * kCapacity + 9;
  ScatterPlan plan{.capacity = kCapacity, .length = kLength, .add = add};
  for (int64_t i = 0; i < kRuns; ++i) {
    const int64_t skipped = side.Draw(0, 1);
    plan.runs.push_back({side.Draw(0, kRings - 1), kOldest + side.Draw(0, kCapacity - kLength),
                         side.Draw(1, kLength - skipped), i * kLength + skipped});
  }
  std::vector<Array> inputs;
  for (const int64_t elements : {1, 2, 3, 4, 8, 32}) {
    inputs.push_back(side.Device(dtype, {kRuns, kLength, elements}));
    plan.copies.push_back({inputs.back().bytes(), side.Ring(kCapacity, elements, dtype), dtype});
  }
  Ok(side.Prepare({.copies = std::ssize(inputs), .runs = kRuns}, inputs)->Scatter(plan));
}

TEST(GpuScatterTest, TheLastOfOverlappingSlicesWins) {
  for (const DType dtype : AllDTypes()) {
    SCOPED_TRACE(DTypeName(dtype));
    ExpectLikeCpu(2, [&](Side& side) { ScatterOn(side, dtype, /*add=*/false); });
  }
}

TEST(GpuScatterTest, OverlappingSlicesAreAddedAndRoundedInOrder) {
  for (const DType dtype : AllDTypes()) {
    SCOPED_TRACE(DTypeName(dtype));
    if (dtype != DType::kBool) ExpectLikeCpu(4, [&](Side& side) { ScatterOn(side, dtype, /*add=*/true); });
  }
}

}  // namespace
}  // namespace replayring::test
