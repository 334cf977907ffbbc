#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/base/wait.h"

namespace replayring {

// Keeps some bytes charged to a budget until its last copy is dropped.
using Reservation = std::shared_ptr<void>;

// How a server divides the memory that its process may have.
struct MemoryPlan {
  // `in_use` is what the process has taken already, such as a learner's model.
  static MemoryPlan For(int64_t system_memory, int64_t in_use);

  int64_t network;        // The bytes for gRPC's own buffers.
  int64_t idle_buffers;   // The most bytes that the buffer pool keeps for reuse.
  int64_t budget;         // The bytes for what is stored and what is in transit, together.
  int64_t default_limit;  // The bytes for what is stored, if the user sets no memory_limit.
};

// A request of up to this size is never refused for its size.
inline constexpr int64_t kSmallRequestBytes = int64_t{4} << 20;

struct MemoryStats {
  int64_t limit = 0;
  int64_t stored = 0;
  int64_t in_transit = 0;
  int64_t ever_in_transit = 0;  // The bytes of all requests so far.
};

// Says whose bytes are in transit.
enum class Traffic : uint8_t {
  kActors,    // Appends.
  kLearners,  // Batches over gRPC, updates and weights.
  kShared,    // Batches in shared memory, which a learner may keep for any time.
};

// Refuses what would not fit, before the kernel has to end the process for it. Thread-safe.
//
// What is stored, tables and weights, must fit the limit. What is in transit, batches and appends, must fit the rest
// of the ceiling, so that a table that fills the limit can still be sampled. It may have a lower limit too.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  MemoryBudget(int64_t limit, int64_t ceiling, std::optional<int64_t> transit_limit = {});

  int64_t limit() const { return limit_; }
  MemoryStats Stats() const;

  // `replacing` bytes are about to be released, and so count as free.
  absl::StatusOr<Reservation> ReserveStorage(int64_t bytes, int64_t replacing = 0);
  // Waits while other requests have the room, and refuses what would not fit once they have passed.
  //
  // Neither side can shut the other out. Appends take at most half of the room, and the actors and the learners may
  // each always have one small request in transit.
  absl::StatusOr<Reservation> ReserveTransit(Traffic traffic, int64_t bytes, Wait& wait);
  // Refuses what would not fit beside the shared memory.
  absl::Status CheckTransit(int64_t bytes) const;
  int64_t FreeForTransit() const;

 private:
  int64_t TransitRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t InTransit() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t& InTransit(Traffic traffic) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRoom(int64_t bytes, int64_t taken) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Reservation Hold(int64_t& counter, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t limit_;
  const int64_t ceiling_;  // The limit for storage and transit together.
  const int64_t transit_limit_;

  mutable Mutex mutex_;
  CondVar released_;
  int64_t stored_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t ever_in_transit_ ABSL_GUARDED_BY(mutex_) = 0;
  std::array<int64_t, 3> in_transit_ ABSL_GUARDED_BY(mutex_) = {};  // Indexed by Traffic.
};

}  // namespace replayring
