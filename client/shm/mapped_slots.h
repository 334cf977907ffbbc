// The client's side of one connection's shared memory. shm.proto gives the rules.
#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>

#include "absl/status/statusor.h"
#include "core/device/cuda/gpu.h"
#include "core/memory/buffer_pool.h"
#include "core/os/shared_memory.h"
#include "wire/codec.h"

namespace replayring {

// Used by one thread at a time. What it hands out may die on any thread, and may outlive it.
class MappedSlots {
 public:
  MappedSlots();

  // The memory of a response's batch, which gives its slot back when it dies. A slot that is only lent is copied.
  absl::StatusOr<WholePayload> Take(const v1::ShmResponse& response, const FileDescriptor& file, BufferPool& pool);
  absl::StatusOr<GpuPayload> Take(const v1::GpuSlot& slot);

  absl::Status Add(const v1::GpuSlot& slot, const FileDescriptor& file);
  void Drop(uint64_t id);
  // The slots that nothing here has used since the last call.
  void ListReleased(v1::ShmRequest& request);

 private:
  class Returns;

  struct OnGpu {
    Gpu* gpu;
    Buffer memory;
    int64_t bytes;
  };

  const std::shared_ptr<Returns> returns_;
  std::unordered_map<uint64_t, std::shared_ptr<SharedMapping>> on_host_;
  std::unordered_map<uint64_t, OnGpu> on_gpu_;
};

}  // namespace replayring
