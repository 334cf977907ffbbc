#pragma once

#include <memory>
#include <vector>

#include "client/grpc/channel.h"
#include "core/base/mutex.h"

namespace replayring {

// Connections between requests. A message on one costs far less than a new connection. Thread-safe.
template <typename T>
class IdleList {
 public:
  IdleList() { idle_.reserve(kMostIdle); }  // So Put() cannot fail a request that has been answered.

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
    const MutexLock lock(mutex_);
    if (idle_.size() < kMostIdle) idle_.push_back({std::move(connection), Clock::now()});
  }

 private:
  static constexpr size_t kMostIdle = 16;  // Each keeps a thread of the server.

  struct Idle {
    std::unique_ptr<T> connection;
    Clock::time_point since;
  };

  Mutex mutex_;
  std::vector<Idle> idle_ ABSL_GUARDED_BY(mutex_);
};

// Makes a function that has `write` send a message on an idle connection, and returns whether that worked.
template <typename T, typename Write>
auto WriteIfIdle(std::shared_ptr<IdleList<T>> idle, Write write) {
  return [idle = std::move(idle), write](const auto& message) {
    std::unique_ptr<T> connection = idle->Take();
    Wait wait(0);
    if (connection == nullptr || !write(*connection, message, wait).ok()) return false;
    idle->Put(std::move(connection));
    return true;
  };
}

// Calls `use` with an idle connection, or with null for it to open one, until the server is reached or `wait` ends.
template <typename T, typename Use>
absl::Status UseConnection(const Channel& channel, IdleList<T>& idle, Wait& wait, Use use) {
  // An idle one may have died long ago, so its loss says nothing of the server now.
  while (std::unique_ptr<T> connection = idle.Take()) {
    absl::Status status = use(std::move(connection));
    if (!absl::IsUnavailable(status) || wait.over()) return status;
  }
  return channel.Persist(wait, [&] { return use(nullptr); });
}

}  // namespace replayring
