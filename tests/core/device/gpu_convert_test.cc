// The conversion kernel, run over a simulated grid, against the CPU's.
#include <numeric>

#include "tests/support/gpu_support.h"

namespace replayring::test {
namespace {

// Every place where a narrower float could round: on a tie towards even and towards odd, either side of it, and with
// a carry into the exponent.
void AddFloatEdges(uint64_t exponent, int fraction_bits, int sign_bit, std::vector<uint64_t>& patterns) {
  const uint64_t all = (uint64_t{1} << fraction_bits) - 1;
  for (int place = 0; place < fraction_bits; ++place) {
    const uint64_t tie = uint64_t{1} << place;
    for (const uint64_t fraction : {tie - 1, tie, tie + 1, 3 * tie, all << place}) {
      patterns.push_back((patterns.size() % 2) << sign_bit | exponent << fraction_bits | (fraction & all));
    }
  }
}

std::vector<uint64_t> EdgePatterns(DType dtype) {
  const int bits = 8 * ElementBytes(dtype);
  std::vector<uint64_t> patterns;
  if (bits <= 16) {
    patterns.resize(dtype == DType::kBool ? 2 : size_t{1} << bits);
    std::iota(patterns.begin(), patterns.end(), 0);
  } else if (dtype == DType::kFloat32) {
    for (uint64_t exponent = 0; exponent < 256; ++exponent) AddFloatEdges(exponent, 23, 31, patterns);
  } else if (dtype == DType::kFloat64) {
    // Zero and infinity, and where the narrower floats underflow and overflow.
    for (const auto& [least, most] : {std::pair{-1023, -1022}, {-152, -124}, {-27, 17}, {126, 129}, {1023, 1024}}) {
      for (int exponent = least; exponent <= most; ++exponent) AddFloatEdges(exponent + 1023, 52, 63, patterns);
    }
  } else {
    for (int high = 0; high < bits; ++high) {
      for (int low = 0; low <= high; ++low) {
        const uint64_t tie = uint64_t{1} << high | uint64_t{1} << low;
        patterns.insert(patterns.end(), {tie - 1, tie, tie + 1, tie | uint64_t{2} << low, -tie, ~tie});
      }
    }
  }
  return patterns;
}

Array EdgeValues(DType dtype) {
  const std::vector<uint64_t> patterns = EdgePatterns(dtype);
  Array values = Zeros(dtype, {std::ssize(patterns)});
  const size_t size = ElementBytes(dtype);
  for (size_t i = 0; i < patterns.size(); ++i) std::memcpy(values.bytes() + i * size, &patterns[i], size);
  return values;
}

Array CastOnCpu(const Array& from, DType dtype) {
  Array to = Zeros(dtype, from.shape());
  Ok(ConvertOnCpu(from, to));
  return to;
}

TEST(GpuConvertTest, EdgeValuesOfEveryPairOfDTypesRoundAsOnTheCpu) {
  for (const DType from : AllDTypes()) {
    const Array values = EdgeValues(from);
    const Array on_gpu = ToGpu(values);
    for (const DType to : AllDTypes()) {
      if (!CanConvert(from, to) || !AlwaysFits(from, to)) continue;
      const Array out = ToGpu(Zeros(to, values.shape()));
      Ok(ConvertOnGpu(on_gpu, out));
      EXPECT_TRUE(SameBits(out, CastOnCpu(values, to))) << "from " << DTypeName(from);
    }
  }
}

TEST(GpuConvertTest, ValuesNarrowOnlyIfTheyFit) {
  for (const DType from : AllDTypes()) {
    for (const DType to : AllDTypes()) {
      if (!CanConvert(from, to) || AlwaysFits(from, to)) continue;
      const Array small = Own<int8_t>({0, 1, 127}, {3});
      const Array out = ToGpu(Zeros(to, {3}));
      Ok(CopyArray(ToGpu(CastOnCpu(small, from)), out));
      EXPECT_TRUE(SameBits(out, CastOnCpu(small, to))) << "from " << DTypeName(from);
      const Array edges = EdgeValues(from);
      EXPECT_THAT(CopyArray(ToGpu(edges), ToGpu(Zeros(to, edges.shape()))),
                  Fails(absl::StatusCode::kInvalidArgument, "does not fit"));
    }
  }
}

// The same strided view of equal memory on the host and on the GPU.
struct StridedPair {
  Array host_memory;
  Array gpu_memory;
  Array host;
  Array gpu;
};

// Its axes may be swapped, spaced out, reversed and, if allowed, broadcast.
StridedPair RandomStrides(Random& random, DType dtype, const Shape& shape, bool broadcast) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  if (order.size() > 1 && random.Below(3) == 0) std::swap(order.back(), order[random.Below(order.size())]);
  const int64_t size = DTypeSize(dtype);
  Shape strides(shape.size());
  int64_t extent = size;
  int64_t first = 0;
  for (const size_t axis : order) {
    const uint64_t kind = random.Below(8);
    if (kind == 0 && broadcast) continue;
    const int64_t stride = extent + (kind == 1 ? size : 0);
    strides[axis] = kind == 2 ? -stride : stride;
    if (kind == 2) first += stride * (shape[axis] - 1);
    extent += stride * (shape[axis] - 1);
  }
  const Array host = Noise(random, dtype, {extent / size});
  const Array gpu = ToGpu(host, {.offset = random.Below(3) == 0 ? size : 0});
  return {host, gpu, host.Rows(first / size, 1).View(shape, strides), gpu.Rows(first / size, 1).View(shape, strides)};
}

Shape RandomShape(Random& random, int64_t least_rank) {
  Shape shape(Between(random, least_rank, 4));
  for (int64_t& size : shape) size = std::array{1, 2, 3, 4, 8}[random.Below(5)];
  return shape;
}

std::pair<DType, DType> RandomConversion(Random& random) {
  const auto from = static_cast<DType>(random.Below(kNumDTypes));
  return {from, random.Below(3) == 0 && AlwaysFits(from, DType::kFloat32) ? DType::kFloat32 : from};
}

TEST(GpuConvertTest, AnyStridesAreFollowedAndTheirGapsLeftAlone) {
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const Shape shape = RandomShape(random, 0);
    const auto [from_dtype, to_dtype] = RandomConversion(random);
    const StridedPair from = RandomStrides(random, from_dtype, shape, /*broadcast=*/true);
    const StridedPair to = RandomStrides(random, to_dtype, shape, /*broadcast=*/false);
    Ok(ConvertOnCpu(from.host, to.host));
    Ok(CopyArray(round % 4 == 0 ? from.host : from.gpu, to.gpu));
    ASSERT_TRUE(SameBits(to.gpu_memory, to.host_memory)) << "round " << round;
    ASSERT_TRUE(SameBits(from.gpu, CastOnCpu(from.host, from_dtype))) << "round " << round;
  }
}

TEST(GpuConvertTest, PickedRowsComeInTheirOrder) {
  Random random(2);
  for (int round = 0; round < 150; ++round) {
    Shape shape = RandomShape(random, 1);
    const auto [from_dtype, to_dtype] = RandomConversion(random);
    const StridedPair from = RandomStrides(random, from_dtype, shape, /*broadcast=*/true);
    std::vector<int64_t> rows(Between(random, 1, 5));
    for (int64_t& row : rows) row = Between(random, 0, shape[0] - 1);
    shape[0] = std::ssize(rows);
    const Array expected = Zeros(to_dtype, shape);
    for (int64_t i = 0; i < shape[0]; ++i) Ok(ConvertOnCpu(from.host.Rows(rows[i], 1), expected.Rows(i, 1)));
    ASSERT_TRUE(SameBits(Ok(DenseOnGpu(from.gpu, to_dtype, rows)), expected)) << "round " << round;
  }
}

TEST(GpuConvertTest, MisalignedElementsAreRefusedBeforeAKernelFaultsOnThem) {
  const Array zeros = Zeros(DType::kFloat32, {4});
  const auto refused = Fails(absl::StatusCode::kInvalidArgument, "aligned");
  EXPECT_THAT(CopyArray(ToGpu(zeros, {.offset = 2}), ToGpu(zeros)), refused);
  EXPECT_THAT(CopyArray(zeros.View({2}), ToGpu(zeros).View({2}, {6})), refused);
}

}  // namespace
}  // namespace replayring::test
