#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include "core/kernels/executor.h"

namespace replayring {
namespace {

class TbbExecutor final : public Executor {
 public:
  explicit TbbExecutor(int64_t threads) : threads_(threads), arena_(static_cast<int>(threads)) {}

  int64_t threads() const override { return threads_; }

 private:
  void RunParallel(int64_t count, absl::FunctionRef<void(int64_t)> task) override {
    arena_.execute([&] { tbb::parallel_for(int64_t{0}, count, task, tbb::simple_partitioner()); });
  }

  int64_t threads_;
  tbb::task_arena arena_;
};

}  // namespace

std::shared_ptr<Executor> MakeTbbExecutor(std::optional<int64_t> threads) {
  const int64_t usable = tbb::info::default_concurrency();
  return std::make_shared<TbbExecutor>(std::min(threads.value_or(usable), usable));
}

}  // namespace replayring
