#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "core/base/mutex.h"

namespace replayring {

// Remembers which run of the server gave each of the versions of weights that a client has lately fetched. A server
// that has restarted without its checkpoints counts from 1 again, and must know that a caller's version is not one of
// its own. Thread-safe.
class FetchedVersions {
 public:
  void Note(std::string_view name, int64_t version, uint64_t run_id) {
    constexpr size_t kMostRemembered = 64;  // Threads that share a client may each hold another version.
    const MutexLock lock(mutex_);
    std::deque<Fetched>& fetched = by_name_[std::string(name)];
    std::erase_if(fetched, [&](const Fetched& each) { return each.version == version; });
    fetched.push_front({version, run_id});
    if (fetched.size() > kMostRemembered) fetched.pop_back();
  }

  // Returns 0 if that is not known.
  uint64_t RunThatGave(std::string_view name, int64_t version) {
    const MutexLock lock(mutex_);
    const auto known = by_name_.find(name);
    if (known == by_name_.end()) return 0;
    const auto found = std::ranges::find(known->second, version, &Fetched::version);
    return found != known->second.end() ? found->run_id : 0;
  }

 private:
  struct Fetched {
    int64_t version;
    uint64_t run_id;
  };

  Mutex mutex_;
  std::map<std::string, std::deque<Fetched>, std::less<>> by_name_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
