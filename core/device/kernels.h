// Runs plans on the device that holds a table's rings.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/device/plan.h"
#include "replayring/array.h"

namespace replayring {

// One run of one plan. Making it can fail for want of memory, and can block, so that is done before the table's lock
// is taken. Running it returns an error only if the device fails. If it throws std::bad_alloc, the rings
// are unchanged.
//
// On a GPU, the work has only been queued when a method returns. Launches take effect in the order of those calls.
class Launch {
 public:
  virtual ~Launch() = default;

  virtual absl::Status Draw(const DrawPlan& plan) = 0;
  virtual absl::Status Append(const AppendPlan& plan) = 0;
  // Reorders the runs.
  virtual absl::Status Scatter(ScatterPlan& plan) = 0;
};

// Thread-safe.
class Kernels {
 public:
  // The sizes are upper bounds.
  struct Needs {
    // What the plan's copies read, in their order: contiguous, and on the host or on the table's GPU. They must
    // outlive the launch.
    std::span<const Array* const> inputs = {};
    GpuBlock* output = nullptr;  // Of a gather on a GPU.
    int64_t copies = 0;
    int64_t runs = 0;  // Or slices.
    int64_t stacked_rows = 0;
  };

  virtual ~Kernels() = default;
  virtual absl::StatusOr<std::unique_ptr<Launch>> Prepare(const Needs& needs) = 0;
  // On a GPU, the one that all launches go to.
  virtual GpuStream stream() const { return nullptr; }
};

std::unique_ptr<Kernels> MakeCpuKernels(Executor& executor);

}  // namespace replayring
