// Looking names up without making the caller deaf: the system's resolver has no timeout, and ignores Ctrl-C.
#pragma once

#include <future>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/status.h"
#include "core/base/wait.h"
#include "wire/address.h"

namespace replayring {

// Runs `lookup` on a thread that nobody joins, so it must own all that it uses.
template <typename Lookup>
auto StartLookup(Lookup lookup) {
  std::packaged_task<std::invoke_result_t<Lookup>()> task(std::move(lookup));
  auto result = task.get_future().share();
  std::thread(std::move(task)).detach();
  return result;
}

// One tick of a wait for the resolver, which was asked at `since`. An error ends the wait.
absl::Status TickLookup(const std::string& host, Clock::time_point since, Wait& wait);

template <typename Result>
absl::StatusOr<Result> AwaitLookup(const std::shared_future<Result>& lookup, const std::string& host, Wait& wait) {
  for (const Clock::time_point since = Clock::now(); lookup.wait_for(Wait::kTick) != std::future_status::ready;) {
    RR_RETURN_IF_ERROR(TickLookup(host, since, wait));
  }
  return lookup.get();
}

// The addresses of one host. Thread-safe.
class HostAddresses {
 public:
  explicit HostAddresses(HostPort host);

  // Those that were last found. Only the first time does it wait for the resolver. It also has the name
  // looked up again for later calls, because a server that restarts may move.
  absl::StatusOr<std::vector<SocketAddress>> Get(Wait& wait);
  std::vector<SocketAddress> Known();

 private:
  void CollectLookup() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const HostPort host_;
  Mutex mutex_;
  std::vector<SocketAddress> known_ ABSL_GUARDED_BY(mutex_);
  const bool fixed_;  // Whether the host needs no resolver.
  std::shared_future<std::vector<SocketAddress>> lookup_ ABSL_GUARDED_BY(mutex_);  // Valid while one is under way.
  Clock::time_point next_lookup_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
