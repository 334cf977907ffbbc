// A change to slices that were sampled before, as every transport hands it to a table.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "replayring/client.h"

namespace replayring {

// It sets either priorities or fields.
struct SliceUpdate {
  std::string table;
  std::span<const SliceId> ids;

  std::string sampler = {};
  std::optional<Array> priorities = {};  // Contiguous float64 [B].

  Arrays fields = {};  // [B, T', ...], with any strides, in the caller's dtypes.
  int64_t offset = 0;
  Reduce reduce = Reduce::kReplace;

  // A sender that may repeat an update numbers its updates, from 1, and makes one at a time.
  uint64_t sender_id = 0;
  uint64_t sequence = 0;
};

// The checks that need no table.
absl::Status CheckUpdate(const SliceUpdate& update);

}  // namespace replayring
