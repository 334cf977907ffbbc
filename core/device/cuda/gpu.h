// One GPU, with CUDA's headers kept out of sight.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/device/cuda/blocks.h"
#include "core/device/cuda/kernels/arguments.h"
#include "core/device/cuda/loans.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// Thread-safe, and lives as long as the process. It shares the primary context with any framework there.
//
// A shortage of memory is ResourceExhausted, and any other failure FailedPrecondition.
class Gpu {
 public:
  enum class Direction : uint8_t { kToGpu, kToHost };
  using OwnedStream = std::shared_ptr<CUstream_st>;
  static constexpr int64_t kMostIdleBatchBytes = int64_t{1} << 30;

  // Memory that stays until every process that maps it has let go, or died.
  struct Shared {
    Buffer memory;
    FileDescriptor file;
  };

  // Loads the driver and the kernels, or says what is missing.
  static absl::StatusOr<Gpu*> Open(int index);
  // Processes may number their GPUs differently, but agree on this.
  static absl::StatusOr<Gpu*> OpenByUuid(std::string_view uuid);

  virtual ~Gpu() = default;

  virtual int index() const = 0;
  virtual const std::string& uuid() const = 0;

  // Freeing any of these doesn't wait for the work that uses it.
  virtual absl::StatusOr<Buffer> Allocate(int64_t bytes) = 0;
  virtual absl::StatusOr<Buffer> AllocatePinned(int64_t bytes) = 0;
  virtual absl::StatusOr<Shared> CreateShared(int64_t bytes) = 0;
  virtual absl::StatusOr<Buffer> OpenShared(const FileDescriptor& file, int64_t bytes) = 0;

  // It is ordered with no other stream, not even the default one.
  virtual absl::StatusOr<OwnedStream> NewStream() = 0;
  // For copies that belong to no table and no caller.
  virtual GpuStream stream(Direction direction) const = 0;

  // These queue work on `stream`, and return at once.
  virtual absl::StatusOr<Event> Record(GpuStream stream) = 0;
  virtual absl::Status Follow(GpuStream stream, const Event& event) = 0;
  virtual absl::Status Copy(GpuStream stream, Direction direction, void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Launch(GpuStream stream, cuda::Kernel kernel, int64_t blocks, const void* arguments) = 0;

  // The end of all that the process has queued on this GPU, even on streams that it has since destroyed. This spoils
  // any CUDA graph that is being captured. With a driver older than CUDA 12.5, the host waits for that work here.
  virtual absl::StatusOr<Event> RecordAllStreams() = 0;

  // What learners' streams read is kept apart from what appends need, so that a slow learner holds up no actor.
  BlockPool& batches() { return batches_; }
  BlockPool& staging() { return staging_; }
  BlockPool& pinned() { return pinned_; }

  // The loans to any borrower, which each hand-over settles.
  GpuLoans& loans() { return loans_; }
  // The loans to a borrower that releases them itself, once it knows that its work is done.
  GpuLoans& reported_loans() { return reported_loans_; }

 private:
  BlockPool batches_{*this, &Gpu::Allocate, kMostIdleBatchBytes};
  BlockPool staging_{*this, &Gpu::Allocate, int64_t{256} << 20};
  BlockPool pinned_{*this, &Gpu::AllocatePinned, int64_t{256} << 20};
  GpuLoans loans_{*this};
  GpuLoans reported_loans_{*this};
};

inline cuda::Address AddressOf(const void* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

}  // namespace replayring
