// Random operations on a GPU table, over each transport, against a local CPU table that gets the same ones.
#include "core/request/schema.h"
#include "tests/support/gpu_support.h"

namespace replayring::test {
namespace {

RR_ON_EACH_TRANSPORT(GpuTwinTest);

class Twins {
 public:
  Twins(Client gpu, uint64_t seed) : random_(seed), gpu_(std::move(gpu)) {
    table_.capacity = Between(random_, 9, 20);
    table_.samplers = {{"slices", Prioritized{.length = 3, .boundary = Boundary::kPad, .history = 2}},
                       {"steps", Prioritized{.n_step = 2, .history = 2}},
                       {"fifo", Queue{.length = 3, .period = 2, .history = 2, .on_full = OnFull::kDrop}}};
    Ok(cpu_.CreateTable(table_));
    table_.device = "cuda:" + std::to_string(device_ = static_cast<int>(seed % 2));
    Ok(gpu_.CreateTable(table_));
    Reopen();
  }

  void Step() {
    const uint64_t choice = random_.Below(40);
    if (choice < 13) return Write(/*extend=*/choice < 7);
    if (choice < 15) return EndEpisode();
    if (choice < 27) return Sample();
    if (choice < 32) return SampleTransitions();
    if (choice < 38) return Update();
    if (choice < 39) return Reopen();
    Flush();
    Ok(cpu_.Clear("t"));
    Ok(gpu_.Clear("t"));
  }

  void Close() {
    for (Writer& writer : writers_) Ok(writer.Close());
    Ok(gpu_.DeleteTable("t"));
  }

  int compared() const { return compared_; }

 private:
  static constexpr int64_t kEnvs = 3;

  bool Chance(uint64_t one_in) { return random_.Below(one_in) == 0; }

  Array Bools(const Shape& shape, uint64_t one_in) {
    Array bools = Zeros(DType::kBool, shape);
    std::generate_n(bools.data<bool>(), bools.size(), [&] { return Chance(one_in); });
    return bools;
  }

  // On the host or on either GPU, and perhaps with its first axis backwards in memory.
  Array Anywhere(const Array& array) {
    if (Chance(3)) return array;
    const Placement at{.gpu = Chance(6) ? 1 - device_ : device_};
    if (array.size() == 0 || !Chance(3)) return ToGpu(array, at);
    const auto flip = [](const Array& dense) {
      Shape strides = dense.strides();
      strides[0] = -strides[0];
      return dense.Rows(dense.shape()[0] - 1, 1).View(dense.shape(), strides);
    };
    const Array flipped = Zeros(array.dtype(), array.shape());
    Ok(CopyArray(array, flip(flipped)));
    return flip(ToGpu(flipped, at));
  }

  // For the CPU table, and for the GPU table. Some need converting.
  std::pair<Arrays, Arrays> Inputs(const Shape& leading, size_t first_field = 0) {
    std::pair<Arrays, Arrays> inputs;
    for (const Field& field : std::span(table_.fields).subspan(first_field)) {
      const Shape shape = Prepend(leading, field.shape);
      Array values = Noise(random_, field.dtype != DType::kBool && Chance(2) ? DType::kUInt8 : field.dtype, shape);
      if (field.dtype == DType::kUInt8 && Chance(4)) {
        Ok(CopyArray(Noise(random_, field.dtype, shape), values = Zeros(DType::kInt64, shape)));
      }
      inputs.first.Add(field.name, values);
      inputs.second.Add(field.name, Anywhere(values));
    }
    return inputs;
  }

  void Reopen() {
    for (Writer& writer : writers_) Ok(writer.Close());
    writers_.clear();
    for (const Client& client : {cpu_, gpu_}) writers_.push_back(Ok(client.NewWriter("t", kEnvs)));
  }

  void Write(bool extend) {
    const Shape leading = extend ? Shape{kEnvs, Between(random_, 0, Chance(5) ? 45 : 6)} : Shape{kEnvs};
    const auto [host, mixed] = Inputs(leading);
    const Array last = Bools(leading, 7);
    const Array terminal = Chance(2) ? last : Zeros(DType::kBool, leading);
    const Array priority = Noise(random_, DType::kUInt8, leading);
    const Array mask = Bools({kEnvs}, Chance(2) ? 1 : 2);
    const std::vector<int64_t> envs = {2, 0, 1};
    if (extend) {
      Ok(writers_[0].Extend(host, {last, terminal, envs, {{"slices", priority}}}));
      Ok(writers_[1].Extend(mixed, {Anywhere(last), Anywhere(terminal), envs, {{"slices", Anywhere(priority)}}}));
    } else {
      Ok(writers_[0].Append(host, {last, terminal, envs, mask}));
      Ok(writers_[1].Append(mixed, {Anywhere(last), Anywhere(terminal), envs, Anywhere(mask)}));
    }
  }

  void EndEpisode() {
    const auto [host, mixed] = Inputs({kEnvs}, /*first_field=*/2);
    const EndEpisodeOptions options{.is_terminal = Chance(2), .mask = Bools({kEnvs}, 2)};
    Ok(writers_[0].EndEpisode(host, options));
    Ok(writers_[1].EndEpisode(mixed, options));
  }

  void Flush() {
    for (Writer& writer : writers_) Ok(writer.Flush());
  }

  template <typename Options>
  Options AnyDraw() {
    Options options{.batch_size = Between(random_, 1, 9), .seed = random_.Next()};
    if (Chance(4)) options.fields = {"obs"};
    if (Chance(2)) options.stack = {{"obs", Between(random_, 2, 3), Chance(2) ? StackPad::kRepeat : StackPad::kZero}};
    return options;
  }

  // From the CPU table and then from the GPU table, unless there is nothing to draw.
  template <typename Item, typename Options>
  std::optional<std::pair<Item, Item>> DrawBoth(absl::StatusOr<Item> (Client::*draw)(std::string_view, const Options&)
                                                    const,
                                                const Options& options) {
    Flush();
    Options at_once = options;
    at_once.timeout = 0;
    const absl::StatusOr<Item> expected = (cpu_.*draw)("t", at_once);
    if (absl::IsDeadlineExceeded(expected.status())) return std::nullopt;
    const Item want = Ok(expected);
    const Item got = Ok((gpu_.*draw)("t", options));
    Compare(got.fields(), want.fields());
    for (const auto part : {&Drawn::env, &Drawn::start, &Drawn::probability}) Compare((got.*part)(), (want.*part)());
    Compare(Ok(got.Weights()), Ok(want.Weights()));
    cpu_ids_.assign(want.ids().begin(), want.ids().end());
    gpu_ids_.assign(got.ids().begin(), got.ids().end());
    ++compared_;
    return std::pair(got, want);
  }

  void Sample() {
    auto options = AnyDraw<SampleOptions>();
    options.time_major = Chance(2);
    if (Chance(2)) {
      options.boundary = static_cast<Boundary>(random_.Below(3));
      options.length = Between(random_, 1, options.boundary == Boundary::kPad ? 40 : 6);
    } else if (Chance(2)) {
      options.sampler = "slices";
    } else {
      options.sampler = "fifo";
      options.seed.reset();
      options.min_batch_size = random_.Below(2);
    }
    const auto both = DrawBoth(&Client::Sample, options);
    if (!both) return;
    for (const auto part : {&Batch::is_first, &Batch::is_last, &Batch::is_terminal, &Batch::is_interrupted,
                            &Batch::mask, &Batch::steps}) {
      Compare((both->first.*part)(), (both->second.*part)());
    }
  }

  void SampleTransitions() {
    auto options = AnyDraw<TransitionOptions>();
    options.reward = Chance(2) ? "reward" : "latent";
    if (Chance(3)) options.sampler = "steps";
    if (options.sampler.empty()) options.n_step = Between(random_, 1, 5);
    const auto both = DrawBoth(&Client::SampleTransitions, options);
    if (!both) return;
    Compare(both->first.next(), both->second.next());
    Compare(both->first.discount(), both->second.discount());
  }

  // Of the last batch, whose steps may be gone by now.
  void Update() {
    if (cpu_ids_.empty()) return;
    Flush();
    const int64_t count = std::ssize(cpu_ids_);
    const int64_t length = cpu_ids_[0].length;
    const UpdateOptions options{.offset = Between(random_, 0, length - 1),
                                .reduce = Chance(2) ? Reduce::kAdd : Reduce::kReplace};
    const auto [host, mixed] = Inputs({count, Between(random_, 1, length - options.offset)}, /*first_field=*/1);
    Ok(cpu_.Update("t", cpu_ids_, host, options));
    Ok(gpu_.Update("t", gpu_ids_, mixed, options));
    const Array priorities = Noise(random_, DType::kUInt8, {count});
    Ok(cpu_.UpdatePriorities("t", cpu_ids_, priorities, {.sampler = "steps"}));
    Ok(gpu_.UpdatePriorities("t", gpu_ids_, Anywhere(priorities), {.sampler = "steps"}));
    EXPECT_EQ(Ok(gpu_.Info("t")).stale_updates, Ok(cpu_.Info("t")).stale_updates);
  }

  void Compare(const Array& actual, const Array& expected) const {
    EXPECT_EQ(actual.gpu().value_or(-1), gpu_.transport() == "grpc" ? -1 : device_);
    EXPECT_TRUE(SameBits(actual, expected));
  }

  void Compare(const Arrays& actual, const Arrays& expected) const {
    EXPECT_EQ(actual.size(), expected.size());
    for (const auto& [name, array] : expected) Compare(actual.at(name), array);
  }

  Random random_;
  const Client cpu_ =
      Ok(internal::ConnectLocal(Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1)})), {}));
  const Client gpu_;
  Table table_{"t",
               {{"done", DType::kBool},
                {"obs/pixels", DType::kUInt8, {3, 5}},
                {"obs/state", DType::kFloat64, {2}},
                {"reward", DType::kFloat32},
                {"latent", DType::kBFloat16, {3}}},
               kEnvs};
  int device_ = 0;
  std::vector<Writer> writers_;  // The CPU table's, and the GPU table's.
  std::vector<SliceId> cpu_ids_;
  std::vector<SliceId> gpu_ids_;
  int compared_ = 0;
};

TEST_P(GpuTwinTest, RandomOperationsGiveTheBatchesOfACpuTable) {
  for (uint64_t seed = 0; seed < 2; ++seed) {
    Twins twins(client_, seed);
    for (int step = 0; step < 250; ++step) {
      twins.Step();
      ASSERT_FALSE(HasFailure()) << "seed " << seed << ", step " << step;
    }
    EXPECT_GT(twins.compared(), 50);
    twins.Close();
  }
}

}  // namespace
}  // namespace replayring::test
