// Writing back: the priorities or the fields of slices that were sampled before.
#pragma once

#include "core/request/update.h"
#include "core/table/table_state.h"

namespace replayring {

absl::Status SetPriorities(TableState& state, const SliceUpdate& update, const Array& priorities);
// Values of another dtype are converted in memory from `allocate`.
absl::Status SetFields(TableState& state, const SliceUpdate& update, Allocator allocate, Wait& wait);

}  // namespace replayring
