#pragma once

#include <memory>
#include <vector>

#include "core/mutex.h"

namespace replayring {

// Connections between requests. A message on one costs far less than a new connection. Thread-safe.
template <typename T>
class IdleList {
 public:
  // The most recently used, or null.
  std::unique_ptr<T> Take() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<T> taken = std::move(idle_.back());
    idle_.pop_back();
    return taken;
  }

  void Put(std::unique_ptr<T> connection) {
    constexpr size_t kMostIdle = 16;  // Each keeps a thread of the server.
    const MutexLock lock(mutex_);
    if (idle_.size() < kMostIdle) idle_.push_back(std::move(connection));
  }

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
