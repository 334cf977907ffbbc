#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "core/mutex.h"
#include "core/stats.h"

namespace replayring {

// Bytes that count as used until the last copy is dropped.
using Reservation = std::shared_ptr<void>;

// Refuses what would not fit, before the kernel has to end the process for it. Thread-safe.
//
// What is stored, tables and weights, must fit the limit. What is in transit, batches and appends, must fit the rest
// of the system's memory, so that a table that fills the limit can still be sampled. It may have a lower limit too.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  MemoryBudget(int64_t limit, int64_t system_memory, std::optional<int64_t> transit_limit = {});

  int64_t limit() const { return limit_; }
  MemoryStats Stats() const;
  // With nothing stored.
  int64_t most_in_transit() const { return std::min(ceiling_, transit_limit_); }

  // `replacing` bytes are about to be released, and so count as free.
  absl::StatusOr<Reservation> ReserveStorage(int64_t bytes, int64_t replacing = 0);
  absl::StatusOr<Reservation> ReserveTransit(int64_t bytes);
  // Whether ReserveTransit would succeed.
  absl::Status CheckTransit(int64_t bytes) const;

 private:
  absl::Status CheckTransitLocked(int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Reservation Hold(int64_t stored, int64_t in_transit) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t limit_;
  const int64_t ceiling_;  // For storage and transit together.
  const int64_t transit_limit_;
  mutable Mutex mutex_;
  int64_t stored_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t in_transit_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace replayring
