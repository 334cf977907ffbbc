#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/device/cuda/gpu.h"
#include "core/device/plan.h"

namespace replayring {

// The jobs and lists that steer one kernel. They are written to pinned memory, and go to the GPU in one copy.
class Program {
 public:
  template <typename T>
  struct List {
    std::span<T> items;
    cuda::Address address;
  };

  // With room for so many jobs, and for a few lists of `list_bytes` in all.
  static absl::StatusOr<Program> Create(Gpu& gpu, int64_t jobs, int64_t list_bytes);

  template <typename T>
  List<T> AddList(int64_t count) {
    const int64_t offset = Take(count * int64_t{sizeof(T)});
    return {{reinterpret_cast<T*>(host_->data() + offset), static_cast<size_t>(count)},
            AddressOf(device_->data() + offset)};
  }

  // A job for `count` rows of `column`, which lie together at `rows`. Its units are as wide as they can be, up to
  // `widest` bytes.
  cuda::Job& AddJob(const ColumnView& column, const std::byte* rows, int64_t count, int widest = cuda::kWidestUnit);
  cuda::Jobs jobs() const { return {AddressOf(device_->data()), job_count_}; }

  // Returns the end of the kernel.
  absl::StatusOr<Event> Run(GpuStream stream, cuda::Kernel kernel, const void* arguments);

 private:
  Program() = default;
  int64_t Take(int64_t bytes);

  std::shared_ptr<GpuBlock> host_;
  std::shared_ptr<GpuBlock> device_;
  int64_t room_ = 0;
  int64_t used_ = 0;
  std::span<cuda::Job> jobs_;
  int64_t job_count_ = 0;
  int64_t blocks_ = 0;
};

}  // namespace replayring
