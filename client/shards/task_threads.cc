#include "client/shards/task_threads.h"

namespace replayring {

TaskThreads::~TaskThreads() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    work_.NotifyAll();
  }
  for (std::thread& thread : threads_) thread.join();
}

void TaskThreads::Start(std::function<void()> task) {
  {
    const MutexLock lock(mutex_);
    if (tasks_.size() >= idle_) {
      threads_.emplace_back([this] { Work(); });
      ++idle_;
    }
    tasks_.push_back(std::move(task));
  }
  work_.NotifyOne();
}

void TaskThreads::Work() {
  const MutexLock lock(mutex_);
  for (;;) {
    while (tasks_.empty() && !stopping_) work_.Wait(mutex_);
    if (tasks_.empty()) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    mutex_.Unlock();
    task();
    mutex_.Lock();
    ++idle_;
  }
}

}  // namespace replayring
