#include "core/steps.h"

#include <algorithm>

#include "core/schema.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

absl::Status CheckRunsAndFlags(const Steps& steps) {
  if (steps.lengths.size() != steps.envs.size()) {
    return InvalidArgument("expected a length for each of {} environments, got {}", steps.envs.size(),
                           steps.lengths.size());
  }
  int64_t rows = 0;
  for (const int32_t length : steps.lengths) {
    if (length < 1) return InvalidArgument("a run has 1 or more rows, got {}", length);
    rows += length;
  }
  if (rows > kMaxRows) return InvalidArgument("one append has at most {} rows, got {}", kMaxRows, rows);
  if (steps.flags.dtype() != DType::kUInt8 || steps.flags.shape() != Shape{rows}) {
    return InvalidArgument("expected flags of uint8[{}], got {}", rows, FormatType(steps.flags));
  }
  for (const uint8_t flags : std::span(steps.flags.data<uint8_t>(), rows)) {
    if (flags != 0 && (flags & ~kStepTerminal) != kStepLast) {
      return InvalidArgument("a row's flags are 0, {} (last) or {} (last and terminal), got {}", int{kStepLast},
                             kStepLast | kStepTerminal, flags);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<const Array*>> CheckSteps(const Table& table, const Steps& steps) {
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
  return arrays;
}

}  // namespace replayring
