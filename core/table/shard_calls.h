// The calls with which a client draws one batch from several shards. TableStore describes them.
#pragma once

#include "core/table/table_state.h"

namespace replayring {

absl::StatusOr<Availability> WeighShard(TableState& state, const Query& query, bool peek, Wait& wait);
absl::Status ChargeShard(TableState& state, const Query& query, int64_t slices);

}  // namespace replayring
