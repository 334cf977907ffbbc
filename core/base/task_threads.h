#pragma once

#include <deque>
#include <functional>
#include <list>
#include <thread>

#include "core/base/mutex.h"

namespace replayring {

// Threads for tasks that block. Each task starts at once: on an idle thread, or else on a new one. A thread that has
// been idle for a second ends. Thread-safe.
class TaskThreads {
 public:
  TaskThreads() = default;
  TaskThreads(const TaskThreads&) = delete;
  TaskThreads& operator=(const TaskThreads&) = delete;
  ~TaskThreads() { AwaitAll(); }

  // Waits for the tasks, including those that they start, and ends the threads. Only a task may call Start() after it.
  void AwaitAll();

  // The task must not throw. If this call does, the task will not run.
  void Start(std::function<void()> task);

 private:
  void Work(std::list<std::thread>::iterator self);

  Mutex mutex_;
  CondVar work_;
  CondVar thread_ended_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  std::thread last_ended_ ABSL_GUARDED_BY(mutex_);  // The next thread to end joins it.
};

}  // namespace replayring
