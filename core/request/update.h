// A change to slices that were sampled before, as every transport hands it to a table.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "replayring/client.h"

namespace replayring {

// An update sets either priorities or fields, and never both.
struct SliceUpdate {
  std::string table;
  std::span<const SliceId> ids;

  std::string sampler = {};
  std::optional<Array> priorities = {};  // The array is contiguous float64 [B].

  Arrays fields = {};  // The arrays are [B, T', ...], with any strides, in the caller's dtypes.
  int64_t offset = 0;
  Reduce reduce = Reduce::kReplace;

  // A sender that may repeat an update numbers its updates, from 1, and makes one at a time.
  uint64_t sender_id = 0;
  uint64_t sequence = 0;
};

// Makes the checks that need no table. A client calls this to bound what it sends and to route ids to shards safely.
// A table calls it again, because an update from the network may not have come from such a client.
absl::Status CheckUpdate(const SliceUpdate& update);

}  // namespace replayring
