// The libtorch API with CUDA tensors. A libtorch without CUDA can describe them, though not compute with them.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "replayring/torch.h"
#include "tests/support/gpu_support.h"

namespace replayring::test {
namespace {

// While it lives, libtorch says that the current stream of every GPU is this one.
class CurrentStream final : public c10::impl::NoOpDeviceGuardImpl<at::kCUDA> {
 public:
  explicit CurrentStream(GpuStream stream) : stream_(stream), before_(Registered().exchange(this)) {}
  ~CurrentStream() override { Registered() = before_; }

  void* getStreamNativeHandle(c10::Stream /*stream*/) const override { return stream_; }

 private:
  static std::atomic<const DeviceGuardImplInterface*>& Registered() {
    return c10::impl::device_guard_impl_registry[static_cast<size_t>(at::kCUDA)];
  }

  GpuStream stream_;
  const DeviceGuardImplInterface* before_;
};

class CudaTensorTest : public testing::Test {
 protected:
  Server server_ = Ok(Server::Start({}));
  Client client_ = Ok(server_.client());
  const Array rows_ = FillTable(client_, "t", "cuda:0");
  UserStream stream_;
  const CurrentStream current_{stream_.get()};
};

TEST_F(CudaTensorTest, ATensorSharesTheBatchsMemoryOnItsGpu) {
  FillTable(client_, "second", "cuda:1");
  const CurrentStream default_stream(nullptr);
  const TensorBatch batch = Ok(Sample(client_, "second", {.batch_size = 3, .length = 2}));
  const at::Tensor tensor = batch.at("x");
  EXPECT_EQ(tensor.device(), at::Device(at::kCUDA, 1));
  EXPECT_EQ(batch.is_first().device(), tensor.device());
  EXPECT_EQ(tensor.data_ptr(), batch.batch().at("x").bytes());
  EXPECT_TRUE(SameBits(Ok(FromTensor(tensor)), batch.batch().at("x")));
}

TEST_F(CudaTensorTest, ABatchIsHandedOverAndReleasedOnTheCurrentStream) {
  TestGpu().batches().Trim();
  const auto read = [&](int64_t step) { return Ok(ReadSteps(client_, "t", step)).at("x"); };
  const auto snapshot = [&](int64_t step) { return stream_.Snapshot(Ok(FromTensor(ToTensor(read(step))))); };
  EXPECT_TRUE(SameBits(snapshot(2), StepOf(rows_, 2)));
  stream_.Hold();
  const Array seen = snapshot(0);
  for (int i = 0; i < 30; ++i) EXPECT_TRUE(SameBits(Ok(read(1).UseOn(nullptr)), StepOf(rows_, 1)));
  stream_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_F(CudaTensorTest, ATensorIsAppendedInTheOrderOfTheCurrentStream) {
  const auto place = [&](int64_t step) { return ToGpu(StepOf(rows_, step), {.stream = stream_.get()}); };
  const std::array arrays = {place(0), place(1), place(2)};
  Writer writer = Ok(client_.NewWriter("t", 1));
  stream_.Hold();
  stream_.QueueCopy(arrays[1], arrays[0]);
  Ok(Extend(writer, {{"x", ToTensor(arrays[0])}}));
  stream_.QueueCopy(arrays[2], arrays[0]);
  stream_.Release();
  Ok(AwaitArray(arrays[0]));
  EXPECT_TRUE(SameBits(Ok(ReadSteps(client_, "t", 8)).at("x"), StepOf(rows_, 1)));
}

}  // namespace
}  // namespace replayring::test
