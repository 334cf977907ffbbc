// What the tests on the simulated GPU share.
#pragma once

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstring>
#include <future>

#include "core/base/random.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "core/device/cpu/convert.h"
#include "core/device/cuda/arrays.h"
#include "tests/simulated_gpu/simulation.h"
#include "tests/support/transports.h"

namespace replayring::test {

inline Gpu& TestGpu(int index = 0) { return *Ok(Gpu::Open(index)); }

inline std::vector<DType> AllDTypes() {
  std::vector<DType> dtypes(kNumDTypes);
  for (size_t i = 0; i < dtypes.size(); ++i) dtypes[i] = static_cast<DType>(i);
  return dtypes;
}

inline int64_t Between(Random& random, int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random.Below(most - least + 1));
}

inline Array Zeros(DType dtype, const Shape& shape) {
  const auto memory = std::make_shared<uint64_t[]>(Array(nullptr, dtype, shape).size_bytes() / 8 + 1);
  return {memory.get(), dtype, shape, {}, memory};
}

// Random bits, so floats include NaNs, infinities and subnormals.
inline Array Noise(Random& random, DType dtype, const Shape& shape) {
  Array array = Zeros(dtype, shape);
  const uint64_t mask = dtype == DType::kBool ? 0x0101010101010101 : ~uint64_t{0};
  std::generate_n(reinterpret_cast<uint64_t*>(array.bytes()), array.size_bytes() / 8 + 1,
                  [&] { return random.Next() & mask; });
  return array;
}

struct Placement {
  int gpu = 0;
  GpuStream stream = nullptr;
  int64_t offset = 0;  // From an aligned address.
};

// A copy of a contiguous array, as a framework would hold it: filled and freed in the order of its stream, and of no
// other. Its allocation ends where it does, so the simulator catches an overrun.
inline Array ToGpu(const Array& array, Placement at = {}) {
  Gpu& gpu = TestGpu(at.gpu);
  const Buffer memory = Ok(gpu.Allocate(at.offset + std::max<int64_t>(array.size_bytes(), 1)));
  const Buffer owner(memory.get() + at.offset,
                     [memory, &gpu, at](std::byte*) { Ok(Ok(gpu.Record(at.stream))->Await()); });
  Ok(gpu.Copy(at.stream, Gpu::Direction::kToGpu, owner.get(), array.bytes(), array.size_bytes()));
  return Array(owner.get(), array.dtype(), array.shape(), {}, owner).OnGpu(at.gpu, at.stream);
}

// For arrays with any strides, on any devices. One NaN is as good as another.
inline testing::AssertionResult SameBits(const Array& actual, const Array& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "got " << FormatType(actual) << " for " << FormatType(expected);
  }
  const auto dense = [](const Array& array) {
    return Ok(MakeDense(array, array.dtype(), std::nullopt, ProcessPool()->allocator()));
  };
  const Array got = dense(actual);
  const Array want = dense(expected);
  const int64_t bytes = got.size_bytes();
  if (bytes == 0 || std::memcmp(got.bytes(), want.bytes(), bytes) == 0) return testing::AssertionSuccess();
  const DoubleLoader load = LoaderOf(got.dtype());
  const int64_t size = DTypeSize(got.dtype());
  for (int64_t at = 0; at < bytes; at += size) {
    const std::byte* a = got.bytes() + at;
    const std::byte* b = want.bytes() + at;
    if (std::memcmp(a, b, size) == 0 || (std::isnan(load(a)) && std::isnan(load(b)))) continue;
    return testing::AssertionFailure() << "element " << at / size << " of " << FormatType(got) << " is " << load(a)
                                       << ", not " << load(b);
  }
  return testing::AssertionSuccess();
}

// A stream of the caller's on cuda:0, driven without replayring's help.
class UserStream {
 public:
  UserStream() { *gate() = 0; }
  UserStream(const UserStream&) = delete;
  UserStream& operator=(const UserStream&) = delete;
  ~UserStream() {
    Release();
    Call([&] { return cuStreamSynchronize(get()); });
  }

  GpuStream get() const { return stream_.get(); }

  // What is queued from now on waits for Release(). If the host waits for that work, the test fails instead of hanging.
  void Hold() {
    Call([&] { return cuStreamWaitValue32(get(), AddressOf(gate()), 1, CU_STREAM_WAIT_VALUE_GEQ); });
    watchdog_ = std::thread([this, released = released_.get_future()] {
      EXPECT_EQ(released.wait_for(std::chrono::seconds(20)), std::future_status::ready) << "the host waited for it";
      std::atomic_ref(*gate()).store(1);
    });
  }

  void Release() {
    if (!watchdog_.joinable()) return;
    released_.set_value();
    watchdog_.join();
  }

  void QueueCopy(const Array& from, const Array& to) const {
    Call([&] { return cuMemcpyDtoDAsync(AddressOf(to.bytes()), AddressOf(from.bytes()), to.size_bytes(), get()); });
  }

  // What the array holds when the stream gets here.
  Array Snapshot(const Array& array) const {
    Array copy = ToGpu(Zeros(array.dtype(), array.shape()), {.stream = get()});
    QueueCopy(array, copy);
    return copy;
  }

 private:
  static void Call(absl::FunctionRef<CUresult()> call) {
    CUcontext context = nullptr;
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxPushCurrent(context);
    EXPECT_EQ(call(), CUDA_SUCCESS);
    cuCtxPopCurrent(&context);
  }

  uint32_t* gate() const { return reinterpret_cast<uint32_t*>(gate_.get()); }

  const Buffer gate_ = Ok(TestGpu().AllocatePinned(sizeof(uint32_t)));
  const Gpu::OwnedStream stream_ = Ok(TestGpu().NewStream());
  std::promise<void> released_;
  std::thread watchdog_;
};

// Creates a table of one environment, whose field "x" has `row_bytes`, and fills it. Returns its [1, steps, row_bytes].
inline Array FillTable(const Client& client, const std::string& name, const std::string& device, int64_t steps = 8,
                       int64_t row_bytes = 24) {
  Ok(client.CreateTable({name, {{"x", DType::kUInt8, {row_bytes}}}, 1, steps, device}));
  Random random(row_bytes);
  Array rows = Noise(random, DType::kUInt8, {1, steps, row_bytes});
  Writer writer = Ok(client.NewWriter(name, 1));
  Ok(writer.Extend({{"x", rows}}));
  Ok(writer.Close());
  return rows;
}

inline absl::StatusOr<Batch> ReadSteps(const Client& client, const std::string& table, int64_t start,
                                       const ReadOptions& options = {}) {
  return client.Read(table, std::array{int64_t{0}}, std::array{start}, options);
}

// What ReadSteps gives for one step of FillTable's rows.
inline Array StepOf(const Array& rows, int64_t step) {
  const int64_t row_bytes = rows.shape()[2];
  return rows.View({rows.shape()[1], 1, row_bytes}).Rows(step, 1);
}

}  // namespace replayring::test
