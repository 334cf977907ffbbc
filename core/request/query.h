// A request for a batch, as every transport carries it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/request/start_rule.h"
#include "replayring/array.h"
#include "replayring/table.h"

namespace replayring {

struct DrawRequest {
  int64_t batch_size = 0;
  std::optional<Boundary> boundary = {};
  std::optional<uint64_t> seed = {};
  uint64_t batch_index = 0;  // Which of the seed's batches: a stream counts up.
  std::string sampler = {};  // None for a uniform draw.
  std::optional<int64_t> min_batch_size = {};
  bool unpaced = false;   // The limiter neither holds nor counts it: it is one part of a batch from several shards.
  bool prefetch = false;  // A stream is drawing ahead, so the learner is not blocked if this draw waits.

  int64_t least() const { return min_batch_size.value_or(batch_size); }
};

// The memory belongs to the caller, who leaves it alone until the request returns.
struct NamedSlices {
  std::span<const int64_t> envs;
  std::span<const int64_t> starts;
};

struct TransitionRequest {
  std::optional<int64_t> n_step;
  double gamma;
  std::string reward;
};

// What is left out is the sampler's, or else the default.
struct Query {
  std::string table;
  std::variant<DrawRequest, NamedSlices> slices;
  std::optional<int64_t> length = {};
  std::vector<std::string> fields = {};
  bool time_major = false;
  std::vector<Stack> stack = {};
  std::optional<TransitionRequest> transitions = {};
  std::vector<Field> expected = {};  // The dtypes and whole shapes of the caller's own output arrays.
  uint64_t client_id = 0;            // By which the metrics and the limiter tell learners apart.

  int64_t batch_size() const;
};

// What a draw would find in one shard of a table.
struct Availability {
  double available = 0;  // Eligible starts, the sum of their weights, or queued slices. 0 below min_steps.
  double total = 0;      // The same, but 0 if a draw from this shard alone would wait.
  double least_probability = 0;
  int64_t num_envs = 0;
  uint64_t layout = 0;  // See LayoutHash.
  bool from_queue = false;
  std::vector<float> ages = {};  // For how many seconds each of a queue's first slices has waited.

  bool held = false;                  // Whether the limiter holds draws.
  std::optional<double> credit = {};  // See Limiter::credit.
  double held_writers = 0;            // Leases::BusyWriters while the limiter holds appends, and otherwise 0.
  int64_t writers = 0;

  std::string waiting = {};   // Why the draw would wait.
  std::string deadlock = {};  // Why this shard will get no more steps until the draw is served.
};

// A query in the terms of one table.
struct ResolvedQuery {
  struct Selected {
    size_t index;
    int64_t frames = 0;  // If it is stacked.
    StackPad pad = StackPad::kRepeat;
  };

  bool time_major;
  std::vector<Selected> fields = {};
  StartRule rule = {};
  std::optional<size_t> sampler = {};
  bool from_queue = false;
  std::vector<size_t> rewards = {};  // The fields that transitions sum.

  bool Sums(size_t field) const;
  // [B, T], [T, B], or for transitions [B].
  Shape LeadingShape(int64_t batch_size) const;
  Shape ShapeOf(const Table& table, const Selected& field, int64_t batch_size) const;
};

// The checks that need no table.
absl::Status CheckQuery(const Query& query);

// Refuses a query that could never succeed, whatever the table came to hold.
absl::StatusOr<ResolvedQuery> ResolveQuery(const Table& table, const Query& query);

}  // namespace replayring
