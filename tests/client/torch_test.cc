// The libtorch API, with libtorch's own indexing and casts as the oracle.
#include "replayring/torch.h"

#include <ATen/ATen.h>
#include <torch/version.h>

#include "core/device/copy.h"
#include "core/request/schema.h"
#include "tests/support/transports.h"

// libtorch's OpenMP runtime loses memory when it maps the cores of some processors. This names that runtime's own
// allocator and not the library, which would also hide the leaks of code that runs on its threads.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() { return "leak:__kmp_allocate"; }

namespace replayring::test {
namespace {

RR_ON_EACH_TRANSPORT(TorchTest);

constexpr bool kHasWideUnsigned = TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 203;

bool InLibtorch(DType dtype) { return kHasWideUnsigned || dtype < DType::kUInt16 || dtype > DType::kUInt64; }

at::ScalarType ScalarTypeOf(DType dtype) { return ToTensor(Array(nullptr, dtype, {0})).scalar_type(); }

// libtorch can index and compare every width as signed integers, and NaNs then equal themselves.
at::Tensor Bits(const at::Tensor& tensor) {
  const int64_t size = tensor.element_size();
  return tensor.view(size == 1 ? at::kChar : size == 2 ? at::kShort : size == 4 ? at::kInt : at::kLong);
}

enum class Layout : uint8_t { kContiguous, kReversedAxes, kSwappedLeading, kEveryOther };
constexpr std::array kLayouts = {Layout::kContiguous, Layout::kReversedAxes, Layout::kSwappedLeading,
                                 Layout::kEveryOther};

at::Tensor RandomTensor(DType dtype, const Shape& shape, Layout layout) {
  std::vector<int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (layout == Layout::kReversedAxes) std::ranges::reverse(order);
  if (layout == Layout::kSwappedLeading) std::swap(order[0], order[1]);
  const int64_t step = layout == Layout::kEveryOther ? 2 : 1;
  std::vector<int64_t> sizes;
  sizes.reserve(order.size());
  for (const int64_t axis : order) sizes.push_back(shape[axis] * step);
  sizes.back() *= DTypeSize(dtype);
  at::Tensor tensor = at::randint(dtype == DType::kBool ? 2 : 256, sizes, at::kByte).view(ScalarTypeOf(dtype));
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) tensor = tensor.slice(axis, step - 1, {}, step);
  return tensor.permute(order);
}

TEST_P(TorchTest, GathersAgreeWithIndexingForEveryDtypeStrideAndWrap) {
  constexpr int64_t kEnvs = 3, kCapacity = 23, kWritten = 60, kBatch = 300, kLength = 7;
  at::manual_seed(1);
  Table table{"t", {}, kEnvs, kCapacity};
  for (int dtype = 0; dtype < kNumDTypes; ++dtype) {
    if (!InLibtorch(static_cast<DType>(dtype))) continue;
    for (const Shape& shape : {Shape{}, Shape{3}, Shape{5, 2}}) {
      table.fields.push_back({"f" + std::to_string(table.fields.size()), static_cast<DType>(dtype), shape});
    }
  }
  for (const Layout input_layout : kLayouts) {
    Ok(client_.CreateTable(table));
    Writer writer = Ok(client_.NewWriter("t", kEnvs));
    Tensors history;
    for (const Field& field : table.fields) {
      history[field.name] = RandomTensor(field.dtype, Prepend({kEnvs, kWritten}, field.shape), input_layout);
    }
    for (int64_t first = 0; first < kWritten; first += 10) {
      Tensors step;
      Tensors steps;
      for (const auto& [name, tensor] : history) {
        step[name] = tensor.select(1, first);
        steps[name] = tensor.narrow(1, first + 1, 9);
      }
      Ok(Append(writer, step));
      Ok(Extend(writer, steps));
    }
    Ok(writer.Close());

    for (size_t variant = 0; variant < 2 * (kLayouts.size() + 1); ++variant) {
      const bool time_major = variant % 2 == 1;
      const Shape leading = time_major ? Shape{kLength, kBatch} : Shape{kBatch, kLength};
      Tensors out;
      for (const Field& field : table.fields) {
        if (variant >= 2)
          out[field.name] = RandomTensor(field.dtype, Prepend(leading, field.shape), kLayouts[variant / 2 - 1]);
      }
      const TensorBatch batch = Ok(Sample(client_, "t",
                                          {.batch_size = kBatch,
                                           .length = kLength,
                                           .time_major = time_major,
                                           .seed = variant,
                                           .out = Ok(FromTensors(out))}));
      ASSERT_TRUE((batch.start() % kCapacity + kLength > kCapacity).any().item<bool>()) << "no slice wraps around";
      const auto arrange = [&](const at::Tensor& tensor) { return time_major ? tensor.transpose(0, 1) : tensor; };
      const at::Tensor steps = batch.start().unsqueeze(1) + at::arange(kLength);
      ASSERT_TRUE(batch.steps().equal(arrange(steps)));
      for (const auto& [name, tensor] : history) {
        const at::Tensor actual = out.empty() ? batch.at(name) : out[name];
        ASSERT_EQ(actual.data_ptr(), batch.at(name).data_ptr());
        ASSERT_EQ(actual.scalar_type(), tensor.scalar_type());
        ASSERT_TRUE(Bits(actual).equal(arrange(Bits(tensor).index({batch.env().unsqueeze(1), steps}))))
            << name << ", input layout " << static_cast<int>(input_layout) << ", variant " << variant;
      }
    }
    Ok(client_.DeleteTable("t"));
  }
}

TEST(TorchConvertTest, EveryAllowedConversionAgreesWithLibtorch) {
  at::manual_seed(2);
  int allowed = 0;
  for (int pair = 0; pair < kNumDTypes * kNumDTypes; ++pair) {
    const auto from = static_cast<DType>(pair / kNumDTypes);
    const auto to = static_cast<DType>(pair % kNumDTypes);
    if (!CanConvert(from, to)) continue;
    ++allowed;
    if (!InLibtorch(from) || !InLibtorch(to)) continue;
    // Floats that are exact in float32, through which libtorch narrows a double. Integers that fit every type.
    const at::Tensor values = from >= DType::kFloat16 ? at::randn({37, 5}) * at::logspace(-8, 4, 5)
                                                      : at::randint(from == DType::kBool ? 2 : 128, {37, 5});
    for (const at::Tensor& source : {values.to(ScalarTypeOf(from)), values.to(ScalarTypeOf(from)).t()}) {
      const at::Tensor actual = at::empty(source.sizes(), ScalarTypeOf(to));
      Ok(CopyArray(Ok(FromTensor(source)), Ok(FromTensor(actual))));
      ASSERT_TRUE(Bits(actual).equal(Bits(source.to(ScalarTypeOf(to))))) << DTypeName(from) << " to " << DTypeName(to);
    }
  }
  EXPECT_EQ(allowed, 13 * 4 + 8 * 8 + 1);  // Anything to a float, integers to integers, and bool to bool.
}

TEST_P(TorchTest, TensorsShareMemoryAndKeepItAlive) {
  Ok(client_.CreateTable({"t", {{"x", DType::kFloat32, {2}}}, 1, 4}));
  Writer writer = Ok(client_.NewWriter("t", 1));
  const at::Tensor input = at::arange(2, at::kFloat).view({1, 2}).clone().requires_grad_();
  EXPECT_EQ(Ok(FromTensor(input)).bytes(), input.data_ptr());
  Ok(Append(writer, {{"x", input}}));
  Ok(EndEpisode(writer, {}, {.is_terminal = Ok(FromTensor(at::ones({1}, at::kBool)))}));
  EXPECT_EQ(input.storage().use_count(), 1);
  Ok(writer.Close());

  at::Tensor kept;
  {
    const TensorBatch batch =
        Ok(Read(client_, "t", at::zeros({1}, at::kInt), at::zeros({1}, at::kLong), {.length = 2}));
    kept = batch.at("x");
    EXPECT_EQ(kept.data_ptr(), batch.batch().at("x").bytes());
    EXPECT_TRUE(batch.is_terminal().equal(at::arange(2).view({1, 2}) == 1));
  }
  Ok(client_.Sample("t", {.batch_size = 2}));  // It would reuse the memory, if that were free.
  server_.Stop();
  EXPECT_TRUE(kept.flatten().equal(at::tensor({0.0F, 1.0F, 0.0F, 0.0F})));
}

TEST(TorchConvertTest, TensorsThatCannotBeViewedAreRefused) {
  const auto refused = [](const char* text) { return Fails(absl::StatusCode::kInvalidArgument, text); };
  EXPECT_THAT(FromTensors({{"z", at::zeros({1}, at::kComplexFloat)}}), refused("\"z\": ComplexFloat"));
  EXPECT_THAT(FromTensor(at::Tensor()), refused("dense CPU or CUDA tensor"));
  EXPECT_THAT(FromTensor(at::empty({1}, at::kMeta)), refused("dense CPU or CUDA tensor"));
}

TEST_P(TorchTest, TransitionsAndUpdatesTakeAndGiveTensors) {
  Ok(client_.CreateTable(
      {.name = "t", .fields = {{"reward"}}, .capacity = 8, .samplers = {{"per", Prioritized{.n_step = 1}}}}));
  Writer writer = Ok(client_.NewWriter("t", 1));
  Ok(Extend(writer, {{"reward", at::arange(3).unsqueeze(0)}}));
  Ok(writer.Flush());
  const TensorTransitions both = Ok(SampleTransitions(client_, "t", {.batch_size = 64, .sampler = "per", .seed = 0}));
  Ok(UpdatePriorities(client_, "t", both.ids(), both.start()));
  const TensorTransitions second = Ok(SampleTransitions(client_, "t", {.batch_size = 1, .sampler = "per"}));
  Ok(Update(client_, "t", second.ids(), {{"reward", at::full({1, 2}, 10.0)}}, {.reduce = Reduce::kAdd}));

  TransitionStream stream = Ok(client_.StreamTransitions("t", {.batch_size = 4, .gamma = 0.5, .sampler = "per"}));
  const TensorTransitions drawn = Ok(Next(stream));
  EXPECT_TRUE(drawn.at("reward").equal(at::full({4}, 11.0)));
  EXPECT_TRUE(drawn.next("reward").equal(at::full({4}, 12.0)));
  EXPECT_TRUE(drawn.discount().equal(at::full({4}, 0.5)));
  EXPECT_TRUE(Ok(drawn.Weights()).equal(at::ones({4})));
}

}  // namespace
}  // namespace replayring::test
