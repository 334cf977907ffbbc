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
  struct Source {
    const Table& table;
    const Rings& rings;
    const Query& query;
    const ResolvedQuery& resolved;
  };

  // A field whose array in `out` has contiguous rows is gathered straight into that array.
  static absl::StatusOr<BatchPlan> Create(const Source& source, int64_t batch_size, const Arrays& out,
                                          Allocator allocate);

  // Enough for a plan of fewer slices too.
  const Buffer& memory() const { return memory_; }
  // Where selection may put the summaries that it knows. They start as kNoSummary. Empty if none are wanted.
  std::span<uint8_t> summaries() const { return plan_.now.summaries; }
  std::span<double> probabilities() const {
    return {batch_.probabilities.data<double>(), static_cast<size_t>(batch_.probabilities.size())};
  }

  // Copies the slices, which must be pinned.
  void Gather(const NamedSlices& slices, Executor& executor);
  // A `probability` of 0 says that each slice's own is written.
  BatchData Finish(double probability) &&;

 private:
  BatchPlan() = default;
  void AddCopy(GatherPlan& gather, const Column& column, const ResolvedQuery::Selected& selected,
               const Array& destination) const;

  StartRule rule_;
  Buffer memory_;
  BatchData batch_;
  Array summaries_;
  TransitionPlan plan_;  // Slices use only its `now`, whose last copy is then that of the flags.
};

}  // namespace replayring
