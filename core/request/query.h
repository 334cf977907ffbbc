// A request for a batch, as every transport carries it.
//
// The ForEachMember list below each struct binds its members to the messages of replay.proto (see member.h). An
// RR_OPTION is also taken from the public option structs and from Python's keyword arguments, by its name.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "core/request/member.h"
#include "core/request/start_rule.h"
#include "replayring/client.h"

namespace replayring {

struct DrawRequest {
  int64_t batch_size = 0;
  std::optional<Boundary> boundary = {};
  std::optional<uint64_t> seed = {};
  uint64_t batch_index = 0;  // A seed gives a sequence of batches, and a stream counts through them.
  std::string sampler = {};  // The name is empty for a uniform draw.
  std::optional<int64_t> min_batch_size = {};
  bool unpaced = false;   // The draw is one part of a batch from shards, so the limiter ignores it.
  bool prefetch = false;  // A stream is drawing ahead, so the learner is not blocked if this draw waits.

  // Returns the fewest slices that the draw may give.
  int64_t least() const { return min_batch_size.value_or(batch_size); }
};

constexpr void ForEachMember(Type<DrawRequest> /*type*/, auto visit) {
  visit(RR_OPTION(batch_size));
  visit(RR_OPTION(boundary));
  visit(RR_OPTION(seed));
  visit(RR_MEMBER(batch_index));
  visit(RR_OPTION(sampler));
  visit(RR_OPTION(min_batch_size));
  visit(RR_MEMBER(unpaced));
  visit(RR_MEMBER(prefetch));
}

// These are the slices of a Read. The caller owns the memory, and must not change it until the request returns.
struct NamedSlices {
  std::span<const int64_t> envs;
  std::span<const int64_t> starts;
};

constexpr void ForEachMember(Type<NamedSlices> /*type*/, auto visit) {
  visit(RR_MEMBER(envs));
  visit(RR_MEMBER(starts));
}

struct TransitionRequest {
  std::optional<int64_t> n_step = {};
  double gamma = TransitionOptions().gamma;
  std::string reward = TransitionOptions().reward;
};

constexpr void ForEachMember(Type<TransitionRequest> /*type*/, auto visit) {
  visit(RR_OPTION(n_step));
  visit(RR_OPTION(gamma));
  visit(RR_OPTION(reward));
}

constexpr void ForEachMember(Type<Stack> /*type*/, auto visit) {
  visit(RR_MEMBER(field));
  visit(RR_MEMBER(frames));
  visit(RR_MEMBER(pad));
}

// A length, boundary or n_step that is left out comes from the named sampler, or else has its default.
struct Query {
  std::string table;
  std::variant<DrawRequest, NamedSlices> slices;
  std::optional<int64_t> length = {};
  std::vector<std::string> fields = {};
  bool time_major = false;
  std::vector<Stack> stack = {};
  std::optional<TransitionRequest> transitions = {};
  std::vector<Field> expected = {};  // These are the dtypes and whole shapes of the caller's `out` arrays.
  uint64_t client_id = 0;            // The metrics and the limiter tell learners apart by this.

  int64_t batch_size() const;
};

constexpr void ForEachMember(Type<Query> /*type*/, auto visit) {
  visit(RR_MEMBER(table));
  visit(RR_ALTERNATIVE(slices, DrawRequest, draw));
  visit(RR_ALTERNATIVE(slices, NamedSlices, read));
  visit(RR_OPTION(length));
  visit(RR_OPTION(fields));
  visit(RR_OPTION(time_major));
  visit(RR_OPTION(stack));
  visit(RR_MEMBER(transitions));
  visit(RR_MEMBER(expected));
  visit(RR_MEMBER(client_id));
}

// Visits each RR_OPTION of `Part` that `Options`, a public struct such as SampleOptions, has too.
template <typename Options, typename Part>
constexpr void ForEachOption(auto visit) {
  ForEachMember(Type<Part>(), [&]<typename Bound>(Bound member) {
    if constexpr (Bound::kRole == MemberRole::kOption && std::invocable<decltype(member.in), Options&>) visit(member);
  });
}

// What a draw would find in one shard of a table.
struct Availability {
  // This counts the eligible starts, the sum of their weights, or the queued slices. It is 0 below min_steps.
  double available = 0;
  double total = 0;  // This equals `available`, but is 0 if a draw from this shard alone would wait.
  double least_probability = 0;
  int64_t num_envs = 0;
  uint64_t layout = 0;  // This is the table's LayoutHash.
  bool from_queue = false;
  std::vector<float> ages = {};  // Each of a queue's first slices has waited for this many seconds.

  bool held = false;                  // The limiter is making draws wait.
  std::optional<double> credit = {};  // This is the limiter's balance plus its tolerance, if there is a limiter.
  // While the limiter makes appends wait, this counts the writers, each weighted by how often it appends.
  double held_writers = 0;
  int64_t writers = 0;

  std::string waiting = {};   // This says why the draw would wait.
  std::string deadlock = {};  // This says why the shard will get no more steps until the draw is served.
};

// A query after it has been checked against one table, with names replaced by indexes and defaults filled in.
struct ResolvedQuery {
  struct Selected {
    size_t index;
    int64_t frames = 0;  // This is 0 unless the field is stacked.
    StackPad pad = StackPad::kRepeat;
  };

  bool time_major;
  std::vector<Selected> fields = {};
  StartRule rule = {};
  std::optional<size_t> sampler = {};
  bool from_queue = false;
  std::vector<size_t> rewards = {};  // Transitions sum these fields.

  bool Sums(size_t field) const;
  // Returns [B, T], [T, B], or for transitions [B].
  Shape LeadingShape(int64_t batch_size) const;
  Shape ShapeOf(const Table& table, const Selected& field, int64_t batch_size) const;
};

// Makes the checks that need no table, so that a client can make them before it sends the query.
absl::Status CheckQuery(const Query& query);

// Refuses a query that could never succeed, whatever the table came to hold.
absl::StatusOr<ResolvedQuery> ResolveQuery(const Table& table, const Query& query);

}  // namespace replayring
