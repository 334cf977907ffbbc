#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_scheduler_observer.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "core/base/mutex.h"
#include "core/device/executor.h"

namespace replayring {
namespace {

// Keeps an arena's workers off the CPU of the thread that wakes them.
//
// In a virtual machine, Linux takes an idle CPU for a busy one once the host has descheduled it, and often queues a
// woken worker behind its waker instead. The worker then starts after the gather is over.
class WorkerPlacement final : public tbb::task_scheduler_observer {
 public:
  WorkerPlacement(tbb::task_arena& arena, int64_t threads) : task_scheduler_observer(arena) {
    // With more workers, one that starts late hardly counts, and moving them all would cost more.
    constexpr int kMostThreads = 4;
    observe(threads <= kMostThreads && sched_getaffinity(0, sizeof(allowed_), &allowed_) == 0);
  }
  WorkerPlacement(const WorkerPlacement&) = delete;
  WorkerPlacement& operator=(const WorkerPlacement&) = delete;

  ~WorkerPlacement() override {
    observe(false);
    Allow(allowed_);  // oneTBB's workers outlive the arena.
  }

  void AvoidThisCpu() {
    const int cpu = sched_getcpu();
    if (avoided_.load(std::memory_order_relaxed) == cpu || cpu < 0) return;
    avoided_ = cpu;
    cpu_set_t others = allowed_;
    CPU_CLR(cpu, &others);
    Allow(others);
  }

 private:
  void on_scheduler_entry(bool is_worker) override {
    if (!is_worker) return;
    thread_local const pid_t kThisThread = gettid();
    const MutexLock lock(mutex_);
    if (workers_.insert(kThisThread).second) avoided_ = -1;
  }

  void Allow(const cpu_set_t& cpus) {
    const MutexLock lock(mutex_);
    for (const pid_t worker : workers_) sched_setaffinity(worker, sizeof(cpus), &cpus);
  }

  cpu_set_t allowed_{};
  std::atomic<int> avoided_ = -1;
  Mutex mutex_;
  std::set<pid_t> workers_ ABSL_GUARDED_BY(mutex_);
};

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
      placement_.AvoidThisCpu();
      arena_.execute(
          [&] { tbb::parallel_for(int64_t{0}, std::min(count, threads_), work, tbb::simple_partitioner()); });
    } catch (const std::exception&) {
      work(0);  // oneTBB has no memory for a task or a thread. A copy that has begun must still be finished.
    }
  }

  int64_t threads_;
  std::atomic<int> callers_ = 0;
  tbb::task_arena arena_;
  WorkerPlacement placement_{arena_, threads_};
};

}  // namespace

std::shared_ptr<Executor> MakeTbbExecutor(std::optional<int64_t> threads) {
  const int64_t usable = tbb::info::default_concurrency();
  return std::make_shared<TbbExecutor>(std::min(threads.value_or(usable), usable));
}

}  // namespace replayring
