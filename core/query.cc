#include "core/query.h"

#include <algorithm>

#include "core/schema.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {

int64_t Query::batch_size() const {
  const auto* draw = std::get_if<UniformDraw>(&slices);
  return draw != nullptr ? draw->batch_size : std::ssize(std::get<NamedSlices>(slices).envs);
}

Shape Query::leading_shape() const { return time_major ? Shape{length, batch_size()} : Shape{batch_size(), length}; }

void BatchData::Complete() {
  if (!shorthand) return;
  std::fill_n(probabilities.data<double>(), probabilities.size(), shorthand->probability);
  const int64_t length = flags.shape()[1];
  uint8_t* rows = flags.data<uint8_t>();
  for (const uint8_t summary : std::span(shorthand->summaries.data<uint8_t>(), shorthand->summaries.size())) {
    if (summary != kNoSummary) {
      std::fill_n(rows, length, kStepStored);
      rows[0] = summary & (kStepStored | kStepFirst);
      rows[length - 1] = summary & ~kStepFirst;
    }
    rows += length;
  }
  shorthand.reset();
}

absl::Status CheckQuery(const Query& query) {
  RR_RETURN_IF_ERROR(CheckName("table", query.table));
  const auto* named = std::get_if<NamedSlices>(&query.slices);
  if (named != nullptr && named->envs.size() != named->starts.size()) {
    return InvalidArgument("table {}: expected a start for each of {}, got {}", Quote(query.table),
                           Count(std::ssize(named->envs), "environment"), named->starts.size());
  }
  const int64_t least = named != nullptr ? 0 : 1;
  if (query.batch_size() < least || query.batch_size() > kMaxBatchSize) {
    return InvalidArgument("table {}: batch_size must be from {} to {}, got {}", Quote(query.table), least,
                           kMaxBatchSize, query.batch_size());
  }
  if (query.length < 1 || query.length > kMaxRows) {
    return InvalidArgument("table {}: length must be from 1 to {}, got {}", Quote(query.table), kMaxRows, query.length);
  }
  if (std::ssize(query.fields) > kMaxFields || std::ssize(query.expected) > kMaxFields) {
    return InvalidArgument("table {}: a request names at most {} fields", Quote(query.table), kMaxFields);
  }
  for (const std::string& name : query.fields) RR_RETURN_IF_ERROR(CheckName("field", name));
  for (const Field& field : query.expected) RR_RETURN_IF_ERROR(CheckName("field", field.name));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<size_t>> ResolveQuery(const Table& table, const Query& query) {
  RR_RETURN_IF_ERROR(CheckQuery(query));
  const auto* draw = std::get_if<UniformDraw>(&query.slices);
  if (query.length > table.capacity && (draw == nullptr || draw->boundary != Boundary::kPad)) {
    return InvalidArgument("{}: length {} is above the capacity of {} steps an environment{}", Label(table),
                           query.length, table.capacity,
                           draw == nullptr ? "" : "; use boundary=\"pad\" or a shorter length");
  }
  RR_ASSIGN_OR_RETURN(std::vector<size_t> selected, SelectFields(table, query.fields));
  for (const Field& out : query.expected) {
    RR_ASSIGN_OR_RETURN(const size_t index, FindField(table, out.name));
    if (std::ranges::find(selected, index) == selected.end()) {
      return InvalidArgument("{}: has an array in `out`, but is not among the `fields` asked for",
                             Label(table, out.name));
    }
    const Field& field = table.fields[index];
    const Shape shape = Prepend(query.leading_shape(), field.shape);
    if (out.dtype != field.dtype || out.shape != shape) {
      return InvalidArgument("{}: expected an `out` array of {}, got {}", Label(table, out.name),
                             FormatType(field.dtype, shape), FormatType(out.dtype, out.shape));
    }
  }
  return selected;
}

}  // namespace replayring
