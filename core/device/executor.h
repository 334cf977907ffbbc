#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"

namespace replayring {

// Runs the independent tasks of a kernel. Thread-safe. A task never blocks or throws, and running them cannot fail.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual int64_t threads() const = 0;

  // Calls task(0) to task(count - 1) and returns when all are done. A single task stays on the calling thread.
  void Run(int64_t count, absl::FunctionRef<void(int64_t)> task) {
    if (count == 1) task(0);
    if (count > 1) RunParallel(count, task);
  }

  // How many tasks to cut a copy of `bytes` in `runs` separate pieces into.
  int64_t TasksFor(int64_t bytes, int64_t runs) const {
    // Reaching a new piece costs about as much as copying this many bytes.
    constexpr int64_t kRunCost = 128;
    // Below this, a copy is over before a sleeping worker could join in.
    constexpr int64_t kParallelFrom = 256 << 10;
    constexpr int64_t kLeastPerTask = 64 << 10;
    // Several tasks a thread even out a worker's late start.
    constexpr int64_t kMostPerThread = 8;
    const int64_t cost = bytes + runs * kRunCost;
    if (threads() == 1 || cost < kParallelFrom) return 1;
    return std::min(cost / kLeastPerTask, threads() * kMostPerThread);
  }

 private:
  virtual void RunParallel(int64_t count, absl::FunctionRef<void(int64_t)> task) = 0;
};

// Runs tasks in a oneTBB arena of its own. The caller counts as one of the threads. Default: all usable CPUs.
std::shared_ptr<Executor> MakeTbbExecutor(std::optional<int64_t> threads);

}  // namespace replayring
