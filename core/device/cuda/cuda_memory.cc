// CudaGpu's allocations.
#include <fcntl.h>

#include "absl/cleanup/cleanup.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/cuda/cuda_gpu.h"

namespace replayring {
namespace {

constexpr CUmemAllocationHandleType kByDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

std::byte* PointerTo(uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

absl::Status CudaGpu::AllocateWith(int64_t bytes, absl::FunctionRef<CUresult()> allocate) {
  CUresult result = bytes < kHugeSize ? allocate() : CUDA_ERROR_OUT_OF_MEMORY;
  if (result == CUDA_ERROR_OUT_OF_MEMORY && bytes < kHugeSize) {
    for (GpuLoans* lent : {&loans(), &reported_loans()}) {
      const absl::StatusOr<Event> done = lent->Settle();
      if (done.ok() && *done != nullptr) (*done)->Await().IgnoreError();
    }
    batches().Trim();
    staging().Trim();
    result = allocate();
  }
  size_t free = 0;
  size_t total = 0;
  if (result != CUDA_ERROR_OUT_OF_MEMORY || Enter()->cuMemGetInfo(&free, &total) != CUDA_SUCCESS) {
    return Check(result, "allocate GPU memory");
  }
  return ResourceExhausted("needs {} of GPU memory, but cuda:{} has {} free of {}", FormatBytes(bytes), index_,
                           FormatBytes(static_cast<int64_t>(free)), FormatBytes(static_cast<int64_t>(total)));
}

absl::StatusOr<Buffer> CudaGpu::Allocate(int64_t bytes) {
  CUdeviceptr address = 0;
  RR_RETURN_IF_ERROR(AllocateWith(bytes, [&] { return Enter()->cuMemAlloc(&address, bytes); }));
  return Buffer(PointerTo(address), [this, address](std::byte*) {
    if (!guard_.forked()) Enter()->cuMemFree(address);
  });
}

absl::StatusOr<Buffer> CudaGpu::AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  RR_RETURN_IF_ERROR(Check(Enter()->cuMemHostAlloc(&memory, bytes, 0), "allocate pinned memory"));
  return Buffer(static_cast<std::byte*>(memory), [this](std::byte* owned) {
    if (!guard_.forked()) Enter()->cuMemFreeHost(owned);
  });
}

CUmemAllocationProp CudaGpu::SharedProperties() const {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = kByDescriptor;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device_;
  return properties;
}

absl::StatusOr<size_t> CudaGpu::SharedSize(int64_t bytes) const {
  const CUmemAllocationProp properties = SharedProperties();
  size_t granule = 0;
  RR_RETURN_IF_ERROR(
      Check(Enter()->cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
            R"(share GPU memory between processes; transport="grpc" does without)"));
  return RoundUp(bytes, static_cast<int64_t>(granule));
}

// Not cudaIpcGetMemHandle: that memory would go when the server does, from under the batches that clients hold.
absl::StatusOr<Gpu::Shared> CudaGpu::CreateShared(int64_t bytes) {
  const CUmemAllocationProp properties = SharedProperties();
  RR_ASSIGN_OR_RETURN(const size_t size, SharedSize(bytes));
  CUmemGenericAllocationHandle handle = 0;
  RR_RETURN_IF_ERROR(AllocateWith(bytes, [&] { return Enter()->cuMemCreate(&handle, size, &properties, 0); }));
  int descriptor = -1;
  const CUresult exported = Enter()->cuMemExportToShareableHandle(&descriptor, handle, kByDescriptor, 0);
  FileDescriptor file(exported == CUDA_SUCCESS ? descriptor : -1);
  if (file.valid()) fcntl(file.get(), F_SETFD, FD_CLOEXEC);
  RR_ASSIGN_OR_RETURN(Buffer memory, Map(handle, size));
  RR_RETURN_IF_ERROR(Check(exported, "export GPU memory"));
  return Shared{std::move(memory), std::move(file)};
}

absl::StatusOr<Buffer> CudaGpu::OpenShared(const FileDescriptor& file, int64_t bytes) {
  RR_ASSIGN_OR_RETURN(const size_t size, SharedSize(bytes));
  CUmemGenericAllocationHandle handle = 0;
  RR_RETURN_IF_ERROR(Check(Enter()->cuMemImportFromShareableHandle(&handle, PointerTo(file.get()), kByDescriptor),
                           "import the server's GPU memory"));
  return Map(handle, size);
}

absl::StatusOr<Buffer> CudaGpu::Map(CUmemGenericAllocationHandle handle, size_t size) {
  const InContext driver = Enter();
  const absl::Cleanup release = [&] { driver->cuMemRelease(handle); };  // The mapping keeps the memory.
  CUdeviceptr address = 0;
  RR_RETURN_IF_ERROR(Check(driver->cuMemAddressReserve(&address, size, 0, 0, 0), "reserve GPU addresses"));
  const CUresult mapped = driver->cuMemMap(address, size, 0, handle, 0);
  Buffer memory(PointerTo(address), [this, address, size, mapped](std::byte*) {
    if (guard_.forked()) return;
    if (mapped == CUDA_SUCCESS) Enter()->cuMemUnmap(address, size);
    Enter()->cuMemAddressFree(address, size);
  });
  RR_RETURN_IF_ERROR(Check(mapped, "map GPU memory"));
  const CUmemAccessDesc access{SharedProperties().location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  RR_RETURN_IF_ERROR(Check(driver->cuMemSetAccess(address, size, &access, 1), "map GPU memory"));
  return memory;
}

}  // namespace replayring
