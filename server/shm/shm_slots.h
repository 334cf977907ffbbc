// The shared memory of one connection. shm.proto gives the rules.
#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "absl/status/statusor.h"
#include "core/device/cuda/gpu.h"
#include "core/memory/memory_budget.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// The slots in one kind of memory. A slot is idle, being filled, or held by the client. Those on the host count against
// the budget. Used by one thread.
class ShmSlots {
 public:
  // What a client may hold. Past it, the client copies each batch, which is slower but never has to wait.
  static constexpr int64_t kMostHeldBytes = int64_t{1} << 30;
  static constexpr size_t kMostHeld = 256;
  static constexpr size_t kHeldOfAnySize = 4;  // A training loop with some prefetching.

  struct Handover {
    uint64_t slot;
    const std::byte* start;
    int64_t bytes;
    FileDescriptor file;  // Valid the first time that the slot is delivered.
    bool lent;
  };

  // Without a GPU, they are on the host.
  ShmSlots(MemoryBudget& budget, Gpu* gpu) : budget_(budget), gpu_(gpu) {}

  // An id that the client doesn't hold is ignored.
  void Release(uint64_t id);

  // Finds or makes a slot to fill. It stays idle unless HandOver() is the next call.
  absl::StatusOr<Buffer> Prepare(int64_t bytes, Wait& wait);
  Handover HandOver();

  // Drops the idle slots that are over the limit, and returns all that were dropped since the last call.
  std::vector<uint64_t> Trim();

 private:
  struct Slot {
    uint64_t id;
    int64_t bytes;
    Reservation reservation;
    Buffer memory;
    FileDescriptor unsent;
  };

  absl::Status Allocate(Slot& slot, Wait& wait);
  void DropOldest();

  MemoryBudget& budget_;
  Gpu* const gpu_;
  std::list<Slot> idle_;  // The most recently used, and so the warmest, is first.
  std::list<Slot> held_;
  std::vector<uint64_t> dropped_;
};

}  // namespace replayring
