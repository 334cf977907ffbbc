#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "core/base/status.h"

namespace replayring {

// Counts the streams and shared-memory connections, each of which keeps a thread. Thread-safe.
class Admission {
 public:
  using Ticket = std::shared_ptr<void>;  // Must not outlive it.

  explicit Admission(int64_t most) : most_(most) {}

  int64_t most() const { return most_; }
  int64_t open() const { return open_; }

  absl::StatusOr<Ticket> Enter() {
    const bool fits = ++open_ <= most_;
    Ticket ticket(nullptr, [this](void*) { --open_; });
    if (fits) return ticket;
    return ResourceExhausted("the server has as many connections as its max_connections of {} allows", most_);
  }

 private:
  const int64_t most_;
  std::atomic<int64_t> open_ = 0;
};

}  // namespace replayring
