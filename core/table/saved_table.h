// What a checkpoint has of a table, whatever the format of its file.
#pragma once

#include <span>
#include <vector>

#include "core/table/leases.h"
#include "core/table/limiter.h"
#include "core/table/table_state.h"

namespace replayring {

// All of a table but its rows, at one instant.
struct SavedTable {
  struct Ring {
    int64_t oldest = 0;
    int64_t head = 0;
    int64_t episode_start = 0;  // Of the oldest step, whether that start is still stored or not.
  };

  Table table;
  TableCounters counters = {};
  Limiter::Counts limiter = {};
  std::vector<int64_t> dropped = {};  // By sampler.
  std::vector<Ring> rings = {};
  std::vector<WriterProgress> writers = {};
  std::vector<uint64_t> owners = {};  // By environment: a remote writer, or 0.
};

// Some of the table's rows. Each run goes on where its ring's last one ended, or begins at the ring's oldest step.
struct SavedRows {
  using Bytes = std::span<const std::byte>;

  struct Run {
    int64_t env;
    int64_t rows;
  };

  std::vector<Run> runs;
  // Each of these has the rows of all runs, in order and at any alignment.
  std::vector<Bytes> fields = {};
  Bytes flags = {};
  std::vector<Bytes> samplers = {};  // A double for each row: see Selector::SaveRows.
};

}  // namespace replayring
