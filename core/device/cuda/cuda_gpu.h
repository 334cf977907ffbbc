// Gpu on NVIDIA's driver. cuda_memory.cc has its allocations.
#pragma once

#include <array>
#include <string>

#include "core/device/cuda/driver.h"
#include "core/device/cuda/gpu.h"

namespace replayring {

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const Driver& driver, int index) : driver_(driver), index_(index) {}
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;
  ~CudaGpu() override;

  absl::Status Start();

  int index() const override { return index_; }
  const std::string& uuid() const override { return uuid_; }

  absl::StatusOr<Buffer> Allocate(int64_t bytes) override;
  absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) override;
  absl::StatusOr<Shared> CreateShared(int64_t bytes) override;
  absl::StatusOr<Buffer> OpenShared(const FileDescriptor& file, int64_t bytes) override;

  absl::StatusOr<OwnedStream> NewStream() override;
  GpuStream stream(Direction direction) const override { return streams_[static_cast<size_t>(direction)].get(); }

  absl::StatusOr<Event> Record(GpuStream stream) override;
  absl::Status Follow(GpuStream stream, const Event& event) override;
  absl::Status Copy(GpuStream stream, Direction direction, void* to, const void* from, int64_t bytes) override;
  absl::Status Launch(GpuStream stream, cuda::Kernel kernel, int64_t blocks, const void* arguments) override;
  absl::StatusOr<Event> RecordAllStreams() override;

 private:
  class CudaEvent;

  // The driver, with this GPU's context current until the end of the expression.
  InContext Enter() const { return {driver_, context_}; }
  absl::Status Check(CUresult result, const char* doing) const { return driver_.Check(result, doing); }

  absl::StatusOr<std::shared_ptr<CudaEvent>> NewEvent();

  // If memory is short, it empties the pools and tries again.
  absl::Status AllocateWith(int64_t bytes, absl::FunctionRef<CUresult()> allocate);
  CUmemAllocationProp SharedProperties() const;
  absl::StatusOr<size_t> SharedSize(int64_t bytes) const;
  // Takes over the handle.
  absl::StatusOr<Buffer> Map(CUmemGenericAllocationHandle handle, size_t size);

  const Driver& driver_;
  const int index_;
  const ForkGuard guard_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::string uuid_;
  std::array<CUfunction, cuda::kKernelNames.size()> kernels_{};
  std::array<OwnedStream, 2> streams_;  // By Direction.
};

}  // namespace replayring
