// A request for a batch, and its answer, as every transport carries them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/array.h"
#include "replayring/table.h"

namespace replayring {

struct UniformDraw {
  int64_t batch_size = 0;
  Boundary boundary = Boundary::kEpisode;
  std::optional<uint64_t> seed = {};
  uint64_t batch_index = 0;  // Which of the seed's batches: a stream counts up.
};

// The memory belongs to the caller, who leaves it alone until the request returns.
struct NamedSlices {
  std::span<const int64_t> envs;
  std::span<const int64_t> starts;
};

struct Query {
  std::string table;
  std::variant<UniformDraw, NamedSlices> slices;
  int64_t length = 1;
  std::vector<std::string> fields = {};
  bool time_major = false;
  std::vector<Field> expected = {};  // The dtypes and whole shapes of the caller's own output arrays.

  int64_t batch_size() const;
  // [B, T], or [T, B].
  Shape leading_shape() const;
};

struct BatchData {
  Arrays fields;
  Array flags;  // uint8 [B, T] or [T, B], of StepFlag bits.
  Array envs;
  Array starts;
  Array probabilities;
  bool time_major = false;

  // What most learners never look at is left unwritten, in short form, until Complete() is called.
  struct Shorthand {
    double probability = 0;  // Of every slice.
    Array summaries;         // uint8 [B] (see kNoSummary), or empty if `flags` is complete.
  };
  std::optional<Shorthand> shorthand;

  // Writes out `flags` and `probabilities`.
  void Complete();
};

// The checks that need no table.
absl::Status CheckQuery(const Query& query);

// Refuses a query that could never succeed, whatever the table came to hold. Returns the fields that it selects.
absl::StatusOr<std::vector<size_t>> ResolveQuery(const Table& table, const Query& query);

}  // namespace replayring
