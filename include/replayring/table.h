// What a table holds, and what a server reports about one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "replayring/array.h"
#include "replayring/samplers.h"

namespace replayring {

// One array that every step has.
struct Field {
  std::string name;  // "/" nests, as in "obs/pixels".
  DType dtype = DType::kFloat32;
  Shape shape = {};  // Of one step.

  bool operator==(const Field&) const = default;
};

// One ring of `capacity` steps for each of `num_envs` environments.
struct Table {
  std::string name;
  std::vector<Field> fields;
  int64_t num_envs = 1;
  int64_t capacity = 0;
  std::string device = "cpu";
  int64_t min_steps = 0;  // Sampling waits until the table holds this many steps.
  std::vector<Sampler> samplers = {};
  std::optional<SamplesPerInsert> limiter = {};

  absl::Status Validate() const;
};

struct TableInfo {
  Table table;
  int64_t steps = 0;          // Stored now.
  int64_t appended = 0;       // Steps ever appended, overwritten and cleared ones included.
  int64_t sampled = 0;        // Slices ever drawn. Read() is not counted.
  int64_t writers = 0;        // That hold a lease now.
  int64_t dropped = 0;        // Slices that a queue lost to overwriting.
  int64_t stale_updates = 0;  // Ids that an update skipped, because their steps were gone.
};

}  // namespace replayring
