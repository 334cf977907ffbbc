#pragma once

#include "core/base/ticker.h"
#include "core/memory/buffer_pool.h"
#include "core/memory/memory_budget.h"

namespace replayring {

// Keeps a server's resident memory close to what its budget has charged. About once a second, it gives the system back
// the pool's buffers that have not been used, and at quiet moments the free memory that malloc keeps.
class MemoryTrimmer {
 public:
  // Both must outlive the trimmer.
  MemoryTrimmer(const MemoryBudget& budget, BufferPool& pool);

  void Stop() { ticker_.Stop(); }

 private:
  void Trim();

  const MemoryBudget& budget_;
  BufferPool& pool_;
  MemoryStats at_last_tick_;
  MemoryStats at_last_trim_;
  Ticker ticker_;
};

}  // namespace replayring
