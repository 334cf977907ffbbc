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
  Shape shape = {};  // This is the shape of one step.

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
  int64_t steps = 0;          // This many steps are stored now.
  int64_t appended = 0;       // This counts every step ever appended, even if it is gone now.
  int64_t sampled = 0;        // This counts the slices ever drawn, but not those of Read().
  int64_t writers = 0;        // This many writers hold a lease now.
  int64_t dropped = 0;        // Queues have lost this many slices to overwriting.
  int64_t stale_updates = 0;  // Updates have skipped this many ids, because their steps were gone.
};

}  // namespace replayring
