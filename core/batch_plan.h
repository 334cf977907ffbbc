// Turns chosen slices into the copies that make a batch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/buffer_pool.h"
#include "core/kernels/plan.h"
#include "core/query.h"
#include "core/rings.h"

namespace replayring {

// The memory of one batch and the way to fill it. It is made before any slice is chosen, so that no step stays
// pinned during an allocation.
class BatchPlan {
 public:
  // A field whose array in `out` has contiguous rows is gathered straight into that array.
  static absl::StatusOr<BatchPlan> Create(const Table& table, const Rings& rings, const Query& query, const Arrays& out,
                                          Allocator allocate);

  // Where selection may put the summaries that it knows. They start as kNoSummary. Empty if none are wanted.
  std::span<uint8_t> summaries() const { return gather_.summaries; }

  // Copies the slices, which must be pinned. With `pad`, each is cut off at the end of its episode.
  void Gather(const NamedSlices& slices, bool pad, Executor& executor);
  BatchData Finish(double probability) &&;

 private:
  BatchPlan() = default;
  void AddCopy(const Column& column, const Array& destination);

  BatchData batch_;
  Array summaries_;
  GatherPlan gather_;  // Its last copy is that of the flags.
};

}  // namespace replayring
