// The calls that make a batch: allocate, select, gather, deliver.
#pragma once

#include "core/batch/batch_plan.h"
#include "core/table/table_state.h"

namespace replayring {

// These are for a query with a DrawRequest, and for one with NamedSlices. `plan` has been made from `source`, and is
// used up.
absl::StatusOr<BatchData> DrawBatch(const std::shared_ptr<TableState>& table, const BatchPlan::Source& source,
                                    BatchPlan& plan, Wait& wait);
absl::StatusOr<BatchData> ReadBatch(TableState& state, const BatchPlan::Source& source, BatchPlan& plan, Wait& wait);

}  // namespace replayring
