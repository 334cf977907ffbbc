// Turns chosen slices into the copies that make a batch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/batch/batch_data.h"
#include "core/device/cuda/blocks.h"
#include "core/device/kernels.h"
#include "core/memory/buffer_pool.h"
#include "core/request/query.h"
#include "core/storage/storage.h"

namespace replayring {

// The memory of one batch and the way to fill it: a list of gathers, each of the query's fields at some rows, into one
// named part of the batch. It is made before any slice is chosen, so that no row is pinned while its memory is
// allocated.
class BatchPlan {
 public:
  struct Source {
    const Table& table;
    const Storage& storage;
    const Query& query;
    const ResolvedQuery& resolved;
  };

  // On the CPU, a field whose array in `out` has contiguous rows is gathered straight into that array.
  static absl::StatusOr<BatchPlan> Create(const Source& source, int64_t batch_size, const Arrays& out,
                                          Allocator allocate, GpuAllocator allocate_on_gpu);

  // Plans for fewer slices, in the same memory. There was no `out`.
  void Shrink(const Source& source, int64_t batch_size);

  // Where selection may put the summaries that it knows. They start as kNoSummary. Empty if none are wanted.
  std::span<uint8_t> summaries() const { return plan_.gathers.front().summaries; }
  std::span<double> probabilities() const {
    return {batch_.probabilities.data<double>(), static_cast<size_t>(batch_.probabilities.size())};
  }

  // Copies the slices, which must be pinned.
  absl::Status Gather(const NamedSlices& slices);
  // A `probability` of 0 says that each slice's own is written.
  BatchData Finish(double probability) &&;

 private:
  BatchPlan() = default;
  absl::Status Allocate(const Source& source, int64_t batch_size, const Arrays& out, Allocator allocate,
                        GpuAllocator allocate_on_gpu);
  void LayOut(const Source& source, const Arrays& out, std::vector<Array> arrays);
  void PlanTransitions(const Source& source, const TransitionRequest& request, const Arrays& sums);
  GatherPlan::Copy CopyInto(const Array& destination, const ColumnView& column) const;

  StartRule rule_;
  Buffer memory_;
  std::unique_ptr<Launch> launch_;
  BatchData batch_;
  Array summaries_;
  DrawPlan plan_;
  // These steer the copies, and so are not kept in the batch, which may be shared with a client.
  std::unique_ptr<int64_t[]> next_starts_;
  std::unique_ptr<int32_t[]> valid_rows_;
};

}  // namespace replayring
