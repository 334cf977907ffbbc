#include "core/device/cuda/cuda_gpu.h"

#include <map>

#include "core/base/status.h"
#include "core/base/text.h"

extern "C" [[gnu::visibility("hidden")]] const char replayring_cuda_kernels[];

namespace replayring {
namespace {

absl::StatusOr<int> CountGpus(const Driver& driver) {
  int count = 0;
  RR_RETURN_IF_ERROR(driver.Check(driver.cuDeviceGetCount(&count), "count the GPUs"));
  return count;
}

absl::StatusOr<std::string> UuidOf(const Driver& driver, int index) {
  CUdevice device = 0;
  CUuuid uuid{};
  RR_RETURN_IF_ERROR(driver.Check(driver.cuDeviceGet(&device, index), "find the GPU"));
  RR_RETURN_IF_ERROR(driver.Check(driver.cuDeviceGetUuid_v2(&uuid, device), "identify the GPU"));
  return std::string(uuid.bytes, sizeof(uuid.bytes));
}

}  // namespace

absl::StatusOr<Gpu*> Gpu::Open(int index) {
  RR_ASSIGN_OR_RETURN(const Driver* driver, Driver::Get());
  struct Opened {
    Mutex mutex;
    std::map<int, std::unique_ptr<CudaGpu>> gpus;
  };
  static Opened* const kOpened = new Opened;  // Never destroyed: batches may die during exit.
  const MutexLock lock(kOpened->mutex);
  if (const auto found = kOpened->gpus.find(index); found != kOpened->gpus.end()) return found->second.get();
  RR_ASSIGN_OR_RETURN(const int count, CountGpus(*driver));
  if (index < 0 || index >= count) {
    return FailedPrecondition("there is no cuda:{}; the process sees {}", index, Count(count, "GPU"));
  }
  auto gpu = std::make_unique<CudaGpu>(*driver, index);
  RR_RETURN_IF_ERROR(gpu->Start());
  return (kOpened->gpus[index] = std::move(gpu)).get();
}

absl::StatusOr<Gpu*> Gpu::OpenByUuid(std::string_view uuid) {
  RR_ASSIGN_OR_RETURN(const Driver* driver, Driver::Get());
  RR_ASSIGN_OR_RETURN(const int count, CountGpus(*driver));
  for (int index = 0; index < count; ++index) {
    RR_ASSIGN_OR_RETURN(const std::string found, UuidOf(*driver, index));
    if (found == uuid) return Open(index);
  }
  return FailedPrecondition("it is not among the {} that this process sees", Count(count, "GPU"));
}

absl::Status CudaGpu::Start() {
  RR_ASSIGN_OR_RETURN(uuid_, UuidOf(driver_, index_));
  RR_RETURN_IF_ERROR(Check(driver_.cuDeviceGet(&device_, index_), "find the GPU"));
  RR_RETURN_IF_ERROR(Check(driver_.cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU"));
  CUmodule module = nullptr;
  RR_RETURN_IF_ERROR(Check(Enter()->cuModuleLoadData(&module, replayring_cuda_kernels),
                           "load the kernels, which need compute capability 8.0 or later"));
  for (size_t i = 0; i < kernels_.size(); ++i) {
    RR_RETURN_IF_ERROR(
        Check(Enter()->cuModuleGetFunction(&kernels_[i], module, cuda::kKernelNames[i]), "load a kernel"));
  }
  for (OwnedStream& stream : streams_) {
    RR_ASSIGN_OR_RETURN(stream, NewStream());
  }
  return absl::OkStatus();
}

// Only one that failed to start is destroyed.
CudaGpu::~CudaGpu() {
  streams_ = {};
  if (context_ != nullptr) driver_.cuDevicePrimaryCtxRelease(device_);
}

absl::StatusOr<Gpu::OwnedStream> CudaGpu::NewStream() {
  CUstream stream = nullptr;
  RR_RETURN_IF_ERROR(Check(Enter()->cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream"));
  return OwnedStream(stream, [this](CUstream owned) {
    if (!guard_.forked()) Enter()->cuStreamDestroy(owned);
  });
}

class CudaGpu::CudaEvent final : public GpuEvent {
 public:
  CudaEvent(const CudaGpu& gpu, CUevent event) : gpu_(gpu), event_(event) {}
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override {
    if (!gpu_.guard_.forked()) gpu_.Enter()->cuEventDestroy(event_);
  }

  CUevent get() const { return event_; }

  bool Done() const override {
    return gpu_.guard_.forked() || gpu_.Enter()->cuEventQuery(event_) != CUDA_ERROR_NOT_READY;
  }

  absl::Status Await() const override {
    RR_RETURN_IF_ERROR(gpu_.guard_.Check());
    return gpu_.Check(gpu_.Enter()->cuEventSynchronize(event_), "wait for the GPU");
  }

 private:
  const CudaGpu& gpu_;
  CUevent event_;
};

absl::StatusOr<std::shared_ptr<CudaGpu::CudaEvent>> CudaGpu::NewEvent() {
  CUevent handle = nullptr;
  RR_RETURN_IF_ERROR(Check(Enter()->cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING), "create a GPU event"));
  return std::make_shared<CudaEvent>(*this, handle);
}

absl::StatusOr<Event> CudaGpu::Record(GpuStream stream) {
  RR_ASSIGN_OR_RETURN(std::shared_ptr<CudaEvent> event, NewEvent());
  RR_RETURN_IF_ERROR(Check(Enter()->cuEventRecord(event->get(), stream), "record a GPU event"));
  return Event(std::move(event));
}

absl::StatusOr<Event> CudaGpu::RecordAllStreams() {
  RR_ASSIGN_OR_RETURN(std::shared_ptr<CudaEvent> event, NewEvent());
  const InContext driver = Enter();
  CUresult result = CUDA_ERROR_NOT_SUPPORTED;
  if (driver->record_context != nullptr) result = driver->record_context(context_, event->get());
  if (result == CUDA_ERROR_NOT_SUPPORTED) result = driver->cuCtxSynchronize();  // An unrecorded event counts as done.
  RR_RETURN_IF_ERROR(Check(result, result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                       ? "hand a GPU array over while this process captures a CUDA graph"
                                       : "record the work of all streams"));
  return Event(std::move(event));
}

absl::Status CudaGpu::Follow(GpuStream stream, const Event& event) {
  return Check(Enter()->cuStreamWaitEvent(stream, static_cast<const CudaEvent&>(*event).get(), 0), "order two streams");
}

absl::Status CudaGpu::Copy(GpuStream stream, Direction direction, void* to, const void* from, int64_t bytes) {
  if (direction == Direction::kToGpu) {
    return Check(Enter()->cuMemcpyHtoDAsync(AddressOf(to), from, bytes, stream), "copy to the GPU");
  }
  return Check(Enter()->cuMemcpyDtoHAsync(to, AddressOf(from), bytes, stream), "copy from the GPU");
}

absl::Status CudaGpu::Launch(GpuStream stream, cuda::Kernel kernel, int64_t blocks, const void* arguments) {
  if (blocks == 0) return absl::OkStatus();
  if (!std::in_range<int32_t>(blocks)) return ResourceExhausted("the request is too large for one GPU kernel");
  void* parameter = const_cast<void*>(arguments);
  return Check(Enter()->cuLaunchKernel(kernels_[static_cast<size_t>(kernel)], blocks, 1, 1, cuda::kBlockThreads, 1, 1,
                                       /*sharedMemBytes=*/0, stream, &parameter, nullptr),
               "launch a GPU kernel");
}

}  // namespace replayring
