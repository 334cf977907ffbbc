// What a table holds, and what a server reports about one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "replayring/array.h"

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

  absl::Status Validate() const;
};

struct TableInfo {
  Table table;
  int64_t steps = 0;     // Stored now.
  int64_t appended = 0;  // Steps ever appended, overwritten and cleared ones included.
  int64_t sampled = 0;   // Slices ever drawn. Read() is not counted.
  int64_t writers = 0;   // That hold a lease now.
};

// Which rows may start a slice.
enum class Boundary : uint8_t {
  kEpisode,  // All rows of the slice lie in one episode.
  kCross,    // Any consecutive rows; the flags show where episodes change.
  kPad,      // As kEpisode, and also any row of a finished episode: the tail is zeros, with `mask` false.
};

}  // namespace replayring
