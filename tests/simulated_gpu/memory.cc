// Device memory, pinned memory, and device memory that processes share.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "tests/simulated_gpu/simulation.h"

namespace replayring::simulated {
namespace {

constexpr uint64_t kDeviceBit = uint64_t{1} << 62;  // No pointer has it.
constexpr size_t kGpuBytes = size_t{8} << 30;
constexpr size_t kGranule = size_t{2} << 20;
constexpr int kPinned = -1;

struct Region {
  uint64_t begin = 0;
  size_t bytes = 0;
  int gpu = kPinned;
  void* allocation = nullptr;  // For LeakSanitizer, to which a device address is not a pointer.

  bool Holds(uint64_t address, size_t size) const { return address >= begin && address + size <= begin + bytes; }
};

// By the address of their end.
std::map<uint64_t, Region>& Regions() {
  static auto* const kRegions = new std::map<uint64_t, Region>;
  return *kRegions;
}

Region RegionAt(uint64_t address) {
  const auto found = Regions().upper_bound(address);
  return found != Regions().end() ? found->second : Region{};
}

size_t FreeBytes(int gpu) {
  size_t free = kGpuBytes;
  for (const auto& [end, region] : Regions()) free -= region.gpu == gpu ? std::min(free, region.bytes) : 0;
  return free;
}

std::byte* Backing(uint64_t address) {
  return reinterpret_cast<std::byte*>(address & ~kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
}

uint64_t Allocate(size_t bytes, int gpu) {
  constexpr size_t kMostScrambled = size_t{16} << 20;  // The rest may never be touched.
  void* memory = nullptr;
  if (posix_memalign(&memory, 256, bytes) != 0) Fault("the host is out of memory");
  std::memset(memory, 0xa5, std::min(bytes, kMostScrambled));
  const uint64_t address = reinterpret_cast<uint64_t>(memory) | (gpu == kPinned ? 0 : kDeviceBit);
  Regions()[address + bytes] = {address, bytes, gpu, memory};
  return address;
}

void Forget(uint64_t address) {
  const Region region = RegionAt(address);
  if (region.begin != address) Fault("memory was freed that is not allocated");
  Regions().erase(address + region.bytes);
}

CUresult Free(uint64_t address) {
  return WithContext([&](int /*gpu*/) {
    Forget(address);
    std::free(Backing(address));
    return CUDA_SUCCESS;
  });
}

// A handle to shared memory is a memfd, whose permissions say which GPU it is on.
int Descriptor(CUmemGenericAllocationHandle handle) { return static_cast<int>(handle); }
mode_t ModeFor(int gpu) { return 0600 | gpu; }

}  // namespace

std::byte* Reach(int gpu, CUdeviceptr address, size_t bytes) {
  const Region region = RegionAt(address);
  if (!region.Holds(address, bytes) || region.gpu != gpu) Fault("an access is not to memory of this GPU");
  return Backing(address);
}

bool IsPinned(const void* memory, size_t bytes) {
  const Region region = RegionAt(reinterpret_cast<uint64_t>(memory));
  return region.Holds(reinterpret_cast<uint64_t>(memory), bytes) && region.gpu == kPinned;
}

}  // namespace replayring::simulated

using namespace replayring;             // NOLINT(google-build-using-namespace,google-global-names-in-headers)
using namespace replayring::simulated;  // NOLINT(google-build-using-namespace,google-global-names-in-headers)

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return WithContext([&](int gpu) {
    *free = FreeBytes(gpu);
    *total = kGpuBytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return WithContext([&](int gpu) {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (bytes > FreeBytes(gpu)) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = Allocate(bytes, gpu);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return WithContext([&](int /*gpu*/) {
    *memory = Backing(Allocate(bytes, kPinned));
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) { return Free(address); }
CUresult cuMemFreeHost(void* memory) { return Free(reinterpret_cast<uint64_t>(memory)); }

CUresult cuMemGetAllocationGranularity(size_t* granule, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *granule = kGranule;
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  return WithContext([&](int gpu) {
    if (bytes % kGranule != 0 || VisibleGpu(properties->location.id) != gpu ||
        properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (bytes > FreeBytes(gpu)) return CUDA_ERROR_OUT_OF_MEMORY;
    const int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
    *handle = file;
    const bool made = ftruncate(file, static_cast<off_t>(bytes)) == 0 && fchmod(file, ModeFor(gpu)) == 0;
    return made ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
  });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType /*type*/,
                                      unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  return (*static_cast<int*>(descriptor) = dup(Descriptor(handle))) >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType /*type*/) {
  const int file = dup(static_cast<int>(reinterpret_cast<intptr_t>(descriptor)));
  *handle = file;
  return file >= 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return close(Descriptor(handle)) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*hint*/,
                             unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  void* const place = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *address = reinterpret_cast<uint64_t>(place) | kDeviceBit;
  return place != MAP_FAILED ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t /*offset*/, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  return WithContext([&](int gpu) {
    struct stat file{};
    if (fstat(Descriptor(handle), &file) != 0 || static_cast<size_t>(file.st_size) != bytes ||
        (file.st_mode & 0777) != ModeFor(gpu) ||
        mmap(Backing(address), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, Descriptor(handle), 0) == MAP_FAILED) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Regions()[address + bytes] = {address, bytes, gpu};
    return CUDA_SUCCESS;
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access, size_t count) {
  return WithContext([&](int /*gpu*/) {
    const bool valid = count == 1 && VisibleGpu(access->location.id) == RegionAt(address).gpu;
    return valid && mprotect(Backing(address), bytes, PROT_READ | PROT_WRITE) == 0 ? CUDA_SUCCESS
                                                                                   : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t /*bytes*/) {
  return WithContext([&](int /*gpu*/) {
    Forget(address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return munmap(Backing(address), bytes) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
