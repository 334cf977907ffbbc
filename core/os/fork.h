// A forked child inherits locks, sockets and thread handles, but none of the threads behind them.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/status.h"

namespace replayring {

// Remembers the process in which it was made.
class ForkGuard {
 public:
  ForkGuard();

  bool forked() const;
  // FailedPrecondition in a forked child.
  absl::Status Check() const;

 private:
  uint64_t generation_;
};

// Like make_shared, but a forked child leaks the object, whose destructor could wait for ever or disturb the parent.
template <typename T, typename... Args>
std::shared_ptr<T> MakeSharedUnlessForked(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), [guard = ForkGuard()](T* object) {
    if (!guard.forked()) delete object;
  });
}

}  // namespace replayring
