#include "core/request/steps.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

absl::StatusOr<std::vector<const std::byte*>> MatchPriorities(const Table& table, const Steps& steps) {
  std::vector<const std::byte*> matched(table.samplers.size());
  for (const auto& [name, array] : steps.priorities) {
    RR_ASSIGN_OR_RETURN(const size_t sampler, FindPrioritized(table, name));
    if (array.dtype() != DType::kFloat64 || array.shape() != Shape{steps.rows()}) {
      return InvalidArgument("{}: expected priorities of float64[{}], got {}", Label(table, table.samplers[sampler]),
                             steps.rows(), FormatType(array));
    }
    for (int64_t row = 0; row < steps.rows(); ++row) {
      double priority = 0;
      std::memcpy(&priority, array.bytes() + row * sizeof(double), sizeof(double));
      if (priority < 0 || std::isinf(priority))
        return Within(Label(table, table.samplers[sampler]), CheckPriority(priority));
    }
    matched[sampler] = array.bytes();
  }
  return matched;
}

}  // namespace

absl::Status CheckRunsAndFlags(const Steps& steps) {
  if (steps.lengths.size() != steps.envs.size()) {
    return InvalidArgument("expected a length for each of {} environments, got {}", steps.envs.size(),
                           steps.lengths.size());
  }
  if (!steps.calls.empty() &&
      (std::ranges::min(steps.calls) < 1 ||
       std::accumulate(steps.calls.begin(), steps.calls.end(), int64_t{0}) != std::ssize(steps.envs))) {
    return InvalidArgument("the calls must share out the {} runs, with one or more each", steps.envs.size());
  }
  int64_t rows = 0;
  int32_t shortest = 1;
  for (const int32_t length : steps.lengths) {  // These loops have no early exit, so that they are vectorized.
    shortest = std::min(shortest, length);
    rows += length;
  }
  if (shortest < 1) return InvalidArgument("a run has 1 or more rows, got {}", shortest);
  if (rows > kMaxRows) return InvalidArgument("one append has at most {} rows, got {}", kMaxRows, rows);
  if (steps.flags.dtype() != DType::kUInt8 || steps.flags.shape() != Shape{rows}) {
    return InvalidArgument("expected flags of uint8[{}], got {}", rows, FormatType(steps.flags));
  }
  uint8_t wrong = 0;
  for (const uint8_t flags : std::span(steps.flags.data<uint8_t>(), rows)) {
    wrong = std::max<uint8_t>(wrong, (flags & ~kStepTerminal) != kStepLast ? flags : 0);
  }
  if (wrong == 0) return absl::OkStatus();
  return InvalidArgument("a row's flags are 0, {} (last) or {} (last and terminal), got {}", int{kStepLast},
                         kStepLast | kStepTerminal, wrong);
}

absl::StatusOr<MatchedSteps> CheckSteps(const Table& table, const Steps& steps) {
  if (const absl::Status status = CheckRunsAndFlags(steps); !status.ok()) return Within(Label(table), status);
  RR_ASSIGN_OR_RETURN(std::vector<const Array*> arrays, MatchFields(table, steps.fields));
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Field& field = table.fields[i];
    const Shape shape = Prepend({steps.rows()}, field.shape);
    if (arrays[i] == nullptr || arrays[i]->dtype() != field.dtype || arrays[i]->shape() != shape) {
      return InvalidArgument("{}: expected {}, got {}", Label(table, field.name), FormatType(field.dtype, shape),
                             arrays[i] == nullptr ? "nothing" : FormatType(*arrays[i]));
    }
    RR_CHECK(arrays[i]->contiguous());
  }
  RR_ASSIGN_OR_RETURN(std::vector<const std::byte*> priorities, MatchPriorities(table, steps));
  return MatchedSteps{std::move(arrays), std::move(priorities)};
}

}  // namespace replayring
