#include "core/memory/memory_budget.h"

#include <algorithm>
#include <numeric>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/memory/buffer_pool.h"

namespace replayring {

MemoryPlan MemoryPlan::For(int64_t system_memory, int64_t in_use) {
  constexpr int64_t kMiB = 1 << 20;
  const int64_t network = std::max(system_memory / 16, 32 * kMiB);
  const int64_t idle_buffers = std::min(system_memory / 32, BufferPool::kMostIdleBytes);
  // Code, threads, page tables, a checkpoint that is being written, and what the allocator keeps.
  const int64_t process = in_use + 64 * kMiB + system_memory / 32;
  const int64_t budget = std::max(system_memory - network - idle_buffers - process, system_memory / 8);
  return {network, idle_buffers, budget, std::min(system_memory / 5 * 4, budget / 16 * 15)};
}

MemoryBudget::MemoryBudget(int64_t limit, int64_t ceiling, std::optional<int64_t> transit_limit)
    : limit_(std::min(limit, kHugeSize / 2)),
      // A limit near or above the system's memory says that the user counts on swap.
      ceiling_(std::max(ceiling, limit_ + limit_ / 16)),
      transit_limit_(transit_limit.value_or(kHugeSize)) {}

MemoryStats MemoryBudget::Stats() const {
  const MutexLock lock(mutex_);
  return {limit_, stored_, InTransit(), ever_in_transit_};
}

absl::StatusOr<Reservation> MemoryBudget::ReserveStorage(int64_t bytes, int64_t replacing) {
  const MutexLock lock(mutex_);
  const int64_t used = stored_ - replacing;
  if (bytes > limit_ - used) {
    return ResourceExhausted("needs {}, but the server's memory limit is {}{}", FormatBytes(bytes), FormatBytes(limit_),
                             used > 0 ? fmt::format(", of which {} is in use", FormatBytes(used)) : "");
  }
  return Hold(stored_, bytes);
}

absl::StatusOr<Reservation> MemoryBudget::ReserveTransit(Traffic traffic, int64_t bytes, Wait& wait) {
  const bool small = bytes <= kSmallRequestBytes && traffic != Traffic::kShared;
  const bool append = traffic == Traffic::kActors;
  const MutexLock lock(mutex_);
  for (int64_t& own = InTransit(traffic);;) {
    const bool within_share = !append || own == 0 || own + bytes <= TransitRoom() / 2;
    if ((small && own == 0) || (within_share && bytes <= TransitRoom() - InTransit())) {
      ever_in_transit_ += bytes;
      return Hold(own, bytes);
    }
    // A refusal would cost a writer its buffered steps, so it waits for shared memory too.
    if (!small) RR_RETURN_IF_ERROR(CheckRoom(bytes, append ? 0 : InTransit(Traffic::kShared)));
    RR_RETURN_IF_ERROR(wait.Block(mutex_, released_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      return Obstacle{
          fmt::format("the request needs {} of the server's memory, but others have {} of the {} for requests",
                      FormatBytes(bytes), FormatBytes(InTransit()), FormatBytes(TransitRoom()))};
    }));
  }
}

absl::Status MemoryBudget::CheckTransit(int64_t bytes) const {
  const MutexLock lock(mutex_);
  return CheckRoom(bytes, in_transit_[static_cast<size_t>(Traffic::kShared)]);
}

int64_t MemoryBudget::FreeForTransit() const {
  const MutexLock lock(mutex_);
  return TransitRoom() - InTransit();
}

int64_t MemoryBudget::TransitRoom() const { return std::clamp<int64_t>(ceiling_ - stored_, 0, transit_limit_); }

int64_t MemoryBudget::InTransit() const { return std::reduce(in_transit_.begin(), in_transit_.end()); }

int64_t& MemoryBudget::InTransit(Traffic traffic) { return in_transit_[static_cast<size_t>(traffic)]; }

absl::Status MemoryBudget::CheckRoom(int64_t bytes, int64_t taken) const {
  const int64_t room = std::max<int64_t>(0, TransitRoom() - taken);
  if (bytes <= room) return absl::OkStatus();
  return ResourceExhausted("the request needs {}, but the server has only {} beside its tables and other requests{}",
                           FormatBytes(bytes), FormatBytes(room),
                           transit_limit_ < ceiling_ - stored_ ? ", under its transit_limit" : "");
}

Reservation MemoryBudget::Hold(int64_t& counter, int64_t bytes) {
  struct Held {
    Held() = default;
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() {
      const MutexLock lock(budget->mutex_);
      *counter -= bytes;
      budget->released_.NotifyAll();
    }

    std::shared_ptr<MemoryBudget> budget;
    int64_t* counter = nullptr;
    int64_t bytes = 0;
  };
  const auto held = std::make_shared<Held>();  // If this throws, nothing has been counted.
  held->budget = shared_from_this();
  held->counter = &counter;
  counter += held->bytes = bytes;
  return held;
}

}  // namespace replayring
