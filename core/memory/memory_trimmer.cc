#include "core/memory/memory_trimmer.h"

#include "core/os/pages.h"

namespace replayring {

MemoryTrimmer::MemoryTrimmer(const MemoryBudget& budget, BufferPool& pool)
    : budget_(budget), pool_(pool), ticker_(std::chrono::seconds(1), [this] { Trim(); }) {}

void MemoryTrimmer::Trim() {
  // A learner whose steps take seconds still finds its buffers, unless they are large enough to matter.
  constexpr int64_t kAlwaysKeptBytes = int64_t{16} << 20;
  pool_.ReleaseUnused(kAlwaysKeptBytes);

  // Trimming the heap briefly holds up every thread that allocates, and an embedded server shares the heap with a
  // learner. So it happens only when a table has gone, or when a burst of requests has left gRPC's buffers free.
  constexpr int64_t kBurstBytes = int64_t{16} << 20;
  const MemoryStats now = budget_.Stats();
  const MemoryStats before = std::exchange(at_last_tick_, now);
  const bool burst_ended = now.ever_in_transit - at_last_trim_.ever_in_transit >= kBurstBytes &&
                           now.ever_in_transit - before.ever_in_transit < kBurstBytes / 4;
  if (!burst_ended && now.stored >= before.stored) return;
  at_last_trim_ = now;
  TrimHeap();
}

}  // namespace replayring
