#pragma once

#include <memory>
#include <vector>

#include "core/mutex.h"

namespace replayring {

// Connections between requests. A message on one costs far less than a new connection. Thread-safe.
template <typename T>
class IdleList {
 public:
  // The most recently used, or null. Others that have not been needed of late are closed: the server frees their
  // memory only then.
  std::unique_ptr<T> Take() {
    constexpr auto kSpareFor = std::chrono::seconds(1);
    const MutexLock lock(mutex_);
    if (idle_.empty()) return nullptr;
    std::unique_ptr<T> taken = std::move(idle_.back().connection);
    idle_.pop_back();
    std::erase_if(idle_, [&](const Idle& idle) { return Clock::now() - idle.since > kSpareFor; });
    return taken;
  }

  void Put(std::unique_ptr<T> connection) {
    constexpr size_t kMostIdle = 16;  // Each keeps a thread of the server.
    const MutexLock lock(mutex_);
    if (idle_.size() < kMostIdle) idle_.push_back({std::move(connection), Clock::now()});
  }

 private:
  struct Idle {
    std::unique_ptr<T> connection;
    Clock::time_point since;
  };

  Mutex mutex_;
  std::vector<Idle> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
