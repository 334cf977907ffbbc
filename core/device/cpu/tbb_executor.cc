#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <atomic>

#include "absl/cleanup/cleanup.h"
#include "core/device/executor.h"

namespace replayring {
namespace {

class TbbExecutor final : public Executor {
 public:
  explicit TbbExecutor(int64_t threads)
      : threads_(threads), arena_(static_cast<int>(threads - 1 + kMostCallers), kMostCallers) {}

  int64_t threads() const override { return threads_; }

 private:
  // The arena has a place for each of this many callers, and any further one works alone. So no call ever waits for a
  // thread that another call is using.
  static constexpr int kMostCallers = 4;

  void RunParallel(int64_t count, absl::FunctionRef<void(int64_t)> task) override {
    std::atomic<int64_t> next = 0;
    const auto work = [&](int64_t /*thread*/) {
      for (int64_t index = next++; index < count; index = next++) task(index);
    };
    const absl::Cleanup leave = [this] { --callers_; };
    if (++callers_ > kMostCallers) return work(0);
    try {
      arena_.execute(
          [&] { tbb::parallel_for(int64_t{0}, std::min(count, threads_), work, tbb::simple_partitioner()); });
    } catch (const std::exception&) {
      work(0);  // oneTBB has no memory for a task or a thread. A copy that has begun must still be finished.
    }
  }

  int64_t threads_;
  std::atomic<int> callers_ = 0;
  tbb::task_arena arena_;
};

}  // namespace

std::shared_ptr<Executor> MakeTbbExecutor(std::optional<int64_t> threads) {
  const int64_t usable = tbb::info::default_concurrency();
  return std::make_shared<TbbExecutor>(std::min(threads.value_or(usable), usable));
}

}  // namespace replayring
