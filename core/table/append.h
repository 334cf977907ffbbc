#pragma once

#include "core/table/table_state.h"

namespace replayring {

// See TableStore::Append. It reserves room under the table's lock, copies without it, and commits, which cannot fail.
absl::Status RunAppendCall(TableState& state, uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait);

}  // namespace replayring
