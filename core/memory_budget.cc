#include "core/memory_budget.h"

#include <algorithm>

#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {

MemoryBudget::MemoryBudget(int64_t limit, int64_t system_memory, std::optional<int64_t> transit_limit)
    : limit_(std::min(limit, kHugeSize / 2)),
      // A limit near or above the system's memory says that the user counts on swap.
      ceiling_(std::max(system_memory, limit_ + limit_ / 8)),
      transit_limit_(transit_limit.value_or(kHugeSize)) {}

MemoryStats MemoryBudget::Stats() const {
  const MutexLock lock(mutex_);
  return {limit_, stored_, in_transit_};
}

absl::StatusOr<Reservation> MemoryBudget::ReserveStorage(int64_t bytes, int64_t replacing) {
  const MutexLock lock(mutex_);
  const int64_t used = stored_ - replacing;
  if (bytes > limit_ - used) {
    return ResourceExhausted("needs {}, but the server's memory limit is {}{}", FormatBytes(bytes), FormatBytes(limit_),
                             used > 0 ? fmt::format(", of which {} is in use", FormatBytes(used)) : "");
  }
  return Hold(bytes, 0);
}

absl::StatusOr<Reservation> MemoryBudget::ReserveTransit(int64_t bytes) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(CheckTransitLocked(bytes));
  return Hold(0, bytes);
}

absl::Status MemoryBudget::CheckTransit(int64_t bytes) const {
  const MutexLock lock(mutex_);
  return CheckTransitLocked(bytes);
}

absl::Status MemoryBudget::CheckTransitLocked(int64_t bytes) const {
  const int64_t room = std::max<int64_t>(0, std::min(ceiling_ - stored_, transit_limit_) - in_transit_);
  if (bytes <= room) return absl::OkStatus();
  return ResourceExhausted("the request needs {}, but the server has only {} beside its tables and other requests{}",
                           FormatBytes(bytes), FormatBytes(room),
                           transit_limit_ < ceiling_ - stored_ ? ", under its transit_limit" : "");
}

Reservation MemoryBudget::Hold(int64_t stored, int64_t in_transit) {
  stored_ += stored;
  in_transit_ += in_transit;
  return {nullptr, [self = shared_from_this(), stored, in_transit](void*) {
            const MutexLock lock(self->mutex_);
            self->stored_ -= stored;
            self->in_transit_ -= in_transit;
          }};
}

}  // namespace replayring
