#include "core/base/task_threads.h"

namespace replayring {

void TaskThreads::AwaitAll() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  work_.NotifyAll();
  while (!threads_.empty()) thread_ended_.Wait(mutex_);
  if (last_ended_.joinable()) last_ended_.join();
}

void TaskThreads::Start(std::function<void()> task) {
  {
    const MutexLock lock(mutex_);
    if (tasks_.size() >= idle_) {
      std::list<std::thread> added(1);
      added.front() = std::thread(&TaskThreads::Work, this, added.begin());
      threads_.splice(threads_.end(), added);
      ++idle_;
    }
    tasks_.push_back(std::move(task));
  }
  work_.NotifyOne();
}

void TaskThreads::Work(std::list<std::thread>::iterator self) {
  const MutexLock lock(mutex_);
  for (;;) {
    const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
    while (tasks_.empty() && !stopping_ && Clock::now() < end) work_.WaitUntil(mutex_, end);
    if (tasks_.empty()) break;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --idle_;
    {
      const MutexUnlock unlock(mutex_);
      task();
    }
    ++idle_;
  }
  --idle_;
  if (last_ended_.joinable()) last_ended_.join();
  last_ended_ = std::move(*self);
  threads_.erase(self);
  thread_ended_.NotifyAll();
}

}  // namespace replayring
