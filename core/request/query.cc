#include "core/request/query.h"

#include <algorithm>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/choices.h"
#include "core/request/describe.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

absl::Status CheckSizes(const Query& query) {
  const auto* draw = std::get_if<DrawRequest>(&query.slices);
  if (const auto* named = std::get_if<NamedSlices>(&query.slices);
      named != nullptr && named->envs.size() != named->starts.size()) {
    return InvalidArgument("expected a start for each of {}, got {}", Count(std::ssize(named->envs), "environment"),
                           named->starts.size());
  }
  RR_RETURN_IF_ERROR(CheckRange("batch_size", query.batch_size(), draw != nullptr ? 1 : 0, kMaxBatchSize));
  RR_RETURN_IF_ERROR(CheckRange("length", query.length.value_or(1), 1, kMaxRows));
  if (draw != nullptr && draw->min_batch_size) {
    RR_RETURN_IF_ERROR(CheckRange("min_batch_size", *draw->min_batch_size, 0, draw->batch_size));
    if (*draw->min_batch_size < draw->batch_size && !query.expected.empty()) {
      return InvalidArgument("`out` has a fixed size, so it cannot take the smaller batch that min_batch_size allows");
    }
  }
  if (std::max({query.fields.size(), query.expected.size(), query.stack.size()}) > size_t{kMaxFields}) {
    return InvalidArgument("a request names at most {} fields", kMaxFields);
  }
  for (const Stack& stack : query.stack)
    RR_RETURN_IF_ERROR(CheckRange("a stack's frames", stack.frames, 1, kMaxFrames));
  if (!query.transitions) return absl::OkStatus();
  if (draw == nullptr || draw->boundary || query.length || query.time_major || !query.expected.empty()) {
    return InvalidArgument("transitions are drawn, and take no length, boundary, time_major or `out`");
  }
  if (const double gamma = query.transitions->gamma; !(gamma >= 0 && gamma <= 1)) {
    return InvalidArgument("gamma must be from 0 to 1, got {}", gamma);
  }
  return CheckRange("n_step", query.transitions->n_step.value_or(1), 1, kMaxRows - 1);
}

// Returns the most rows of history that a field needs.
absl::StatusOr<int64_t> ResolveFields(const Table& table, const Query& query, ResolvedQuery& resolved) {
  RR_ASSIGN_OR_RETURN(const std::vector<size_t> indices, SelectFields(table, query.fields));
  resolved.fields.reserve(indices.size());
  for (const size_t index : indices) resolved.fields.push_back({index});
  if (query.transitions) {
    RR_ASSIGN_OR_RETURN(resolved.rewards, SelectFields(table, std::span(&query.transitions->reward, 1)));
  }
  int64_t history = 0;
  for (const Stack& stack : query.stack) {
    RR_ASSIGN_OR_RETURN(const std::vector<size_t> leaves, SelectFields(table, std::span(&stack.field, 1)));
    bool used = false;
    for (ResolvedQuery::Selected& selected : resolved.fields) {
      if (std::ranges::find(leaves, selected.index) == leaves.end()) continue;
      if (selected.frames > 0 || resolved.Sums(selected.index)) {
        return InvalidArgument("{}: {}", Label(table, table.fields[selected.index].name),
                               selected.frames > 0 ? "is stacked twice" : "a transition's reward cannot be stacked");
      }
      selected = {selected.index, stack.frames, stack.pad};
      used = true;
    }
    if (!used)
      return InvalidArgument("{}: is stacked, but not among the `fields` asked for", Label(table, stack.field));
    history = std::max(history, stack.frames - 1);
  }
  return history;
}

// Returns the sampler's rule, or an error if the query asks for something else.
absl::StatusOr<StartRule> AgreeWith(const Table& table, const Sampler& sampler, const Query& query, int64_t history) {
  const auto& draw = std::get<DrawRequest>(query.slices);
  const SamplerTraits traits = TraitsOf(sampler);
  const StartRule& rule = traits.starts;
  std::string asked;
  if (rule.transitions != query.transitions.has_value()) {
    asked = rule.transitions ? "slices" : "transitions";
  } else if (query.transitions && query.transitions->n_step.value_or(rule.length - 1) != rule.length - 1) {
    asked = fmt::format("n_step={}", query.transitions->n_step.value_or(0));
  } else if (query.length && *query.length != rule.length) {
    asked = fmt::format("length={}", *query.length);
  } else if (draw.boundary && *draw.boundary != rule.boundary) {
    asked = fmt::format(R"(boundary="{}")", WordFor(*draw.boundary));
  } else if (history > rule.history) {
    asked = fmt::format("a stack of {}, which needs history={}", history + 1, history);
  }
  if (!asked.empty()) {
    return InvalidArgument("{}: is {}, but the request is for {}", Label(table, sampler), Describe(sampler), asked);
  }
  const int64_t room = table.num_envs * rule.MostStarts(table.capacity);
  if (const int64_t least = draw.least(); traits.is_queue && least > room) {
    return absl::Status(
        traits.blocks_appends ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kInvalidArgument,
        fmt::format("{}: even when full the queue holds only {}, short of the {} asked for; ask for less, or give the "
                    "table a larger capacity",
                    Label(table, sampler), Count(room, "slice"), least));
  }
  return rule;
}

absl::Status ResolveRule(const Table& table, const Query& query, int64_t history, ResolvedQuery& resolved) {
  const auto* draw = std::get_if<DrawRequest>(&query.slices);
  if (draw != nullptr && !draw->sampler.empty()) {
    RR_ASSIGN_OR_RETURN(const size_t index, FindSampler(table, draw->sampler));
    RR_ASSIGN_OR_RETURN(resolved.rule, AgreeWith(table, table.samplers[index], query, history));
    resolved.sampler = index;
    resolved.from_queue = TraitsOf(table.samplers[index]).is_queue;
  } else {
    resolved.rule = query.transitions
                        ? StartRule::ForTransitions(query.transitions->n_step.value_or(1))
                        : StartRule{query.length.value_or(1),
                                    draw != nullptr ? draw->boundary.value_or(Boundary::kEpisode) : Boundary::kCross};
    resolved.rule.history = history;
  }
  if (draw != nullptr && draw->min_batch_size && !resolved.from_queue) {
    return InvalidArgument("{}: min_batch_size is for a queue; any other draw fills its batch", Label(table));
  }
  if (query.transitions && table.capacity < 2)
    return InvalidArgument("{}: a transition needs a capacity of 2", Label(table));
  if (resolved.rule.length > table.capacity && resolved.rule.boundary != Boundary::kPad) {
    return InvalidArgument("{}: length {} is above the capacity of {} steps an environment{}", Label(table),
                           resolved.rule.length, table.capacity,
                           draw == nullptr ? "" : "; use boundary=\"pad\" or a shorter length");
  }
  return absl::OkStatus();
}

}  // namespace

int64_t Query::batch_size() const {
  const auto* draw = std::get_if<DrawRequest>(&slices);
  return draw != nullptr ? draw->batch_size : std::ssize(std::get<NamedSlices>(slices).envs);
}

bool ResolvedQuery::Sums(size_t field) const { return std::ranges::find(rewards, field) != rewards.end(); }

Shape ResolvedQuery::LeadingShape(int64_t batch_size) const {
  if (rule.transitions) return {batch_size};
  return time_major ? Shape{rule.length, batch_size} : Shape{batch_size, rule.length};
}

Shape ResolvedQuery::ShapeOf(const Table& table, const Selected& field, int64_t batch_size) const {
  Shape leading = LeadingShape(batch_size);
  if (field.frames > 0) leading.push_back(field.frames);
  return Prepend(std::move(leading), table.fields[field.index].shape);
}

absl::Status CheckQuery(const Query& query) {
  RR_RETURN_IF_ERROR(CheckName("table", query.table));
  if (const absl::Status status = CheckSizes(query); !status.ok()) return Within("table " + Quote(query.table), status);
  for (const std::string& name : query.fields) RR_RETURN_IF_ERROR(CheckName("field", name));
  for (const Field& field : query.expected) RR_RETURN_IF_ERROR(CheckName("field", field.name));
  for (const Stack& stack : query.stack) RR_RETURN_IF_ERROR(CheckName("field", stack.field));
  if (query.transitions) RR_RETURN_IF_ERROR(CheckName("field", query.transitions->reward));
  const auto* draw = std::get_if<DrawRequest>(&query.slices);
  return draw != nullptr && !draw->sampler.empty() ? CheckName("sampler", draw->sampler) : absl::OkStatus();
}

absl::StatusOr<ResolvedQuery> ResolveQuery(const Table& table, const Query& query) {
  RR_RETURN_IF_ERROR(CheckQuery(query));
  ResolvedQuery resolved{.time_major = query.time_major};
  RR_ASSIGN_OR_RETURN(const int64_t history, ResolveFields(table, query, resolved));
  RR_RETURN_IF_ERROR(ResolveRule(table, query, history, resolved));
  for (const Field& out : query.expected) {
    RR_ASSIGN_OR_RETURN(const size_t index, FindField(table, out.name));
    const auto selected = std::ranges::find(resolved.fields, index, &ResolvedQuery::Selected::index);
    if (selected == resolved.fields.end()) {
      return InvalidArgument("{}: has an array in `out`, but is not among the `fields` asked for",
                             Label(table, out.name));
    }
    const DType dtype = table.fields[index].dtype;
    const Shape shape = resolved.ShapeOf(table, *selected, query.batch_size());
    if (out.dtype != dtype || out.shape != shape) {
      return InvalidArgument("{}: expected an `out` array of {}, got {}", Label(table, out.name),
                             FormatType(dtype, shape), FormatType(out.dtype, out.shape));
    }
  }
  return resolved;
}

}  // namespace replayring
