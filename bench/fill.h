#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "replayring/client.h"

namespace replayring::bench {

// Fills every ring of `table` with non-zero random data, in episodes of kEpisodeLength steps. `observe` sees each
// piece, as [E, T, ...] from step `first_step` on.
void FillTable(const Client& client, const Table& table,
               absl::FunctionRef<void(int64_t first_step, const Arrays& steps)> observe);

}  // namespace replayring::bench
