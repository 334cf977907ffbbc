#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "core/base/mutex.h"
#include "core/request/query.h"

namespace replayring {

// The kinds of draw whose last request from this client timed out. The shards' limiters must not take the next such
// request for a learner that is being served. Thread-safe.
class TimedOutDraws {
 public:
  void Add(const Query& query);
  // Returns whether a draw of this kind was there.
  bool Remove(const Query& query);
  void Forget(std::string_view table);

 private:
  Mutex mutex_;
  std::map<std::string, std::set<std::string>, std::less<>> kinds_ ABSL_GUARDED_BY(mutex_);  // By table.
};

}  // namespace replayring
