#include "core/request/update.h"

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

absl::Status CheckValues(const SliceUpdate& update) {
  const int64_t count = std::ssize(update.ids);
  RR_RETURN_IF_ERROR(CheckRange("the number of fields", std::ssize(update.fields), 1, kMaxFields));
  RR_RETURN_IF_ERROR(CheckRange("offset", update.offset, 0, kMaxRows));
  int64_t shortest = kMaxRows;
  for (const SliceId& id : update.ids) shortest = std::min(shortest, id.length);
  for (const auto& [name, array] : update.fields) {
    RR_RETURN_IF_ERROR(CheckName("field", name));
    const Shape& first = update.fields.item(0).second.shape();
    if (array.rank() < 2 || array.shape()[0] != count || array.shape()[1] != first[1]) {
      return InvalidArgument("field {}: expected [{}, rows, ...], with as many rows for every field, got {}",
                             Quote(name), count, FormatType(array));
    }
    if (array.shape()[1] > shortest - update.offset) {
      return InvalidArgument("field {}: {} from offset {} would go beyond a slice of length {}", Quote(name),
                             Count(array.shape()[1], "row"), update.offset, shortest);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckContents(const SliceUpdate& update) {
  RR_RETURN_IF_ERROR(CheckRange("the number of ids", std::ssize(update.ids), 0, kMaxBatchSize));
  for (const SliceId& id : update.ids) {
    if (id.env < 0 || id.start < 0 || id.rows < 1 || id.rows > id.length || id.length > kMaxRows) {
      return InvalidArgument("the ids are not from a batch");
    }
  }
  if (!update.priorities) return CheckValues(update);
  const Array& priorities = *update.priorities;
  if (!update.fields.empty()) return InvalidArgument("an update has either priorities or fields");
  if (!update.sampler.empty()) RR_RETURN_IF_ERROR(CheckName("sampler", update.sampler));
  if (priorities.dtype() != DType::kFloat64 || priorities.shape() != Shape{std::ssize(update.ids)}) {
    return InvalidArgument("expected a priority for each of {}, got {}", Count(std::ssize(update.ids), "id"),
                           FormatType(priorities));
  }
  for (const double priority : std::span(priorities.data<double>(), priorities.size())) {
    RR_RETURN_IF_ERROR(CheckPriority(priority));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckUpdate(const SliceUpdate& update) {
  RR_RETURN_IF_ERROR(CheckName("table", update.table));
  const absl::Status status = CheckContents(update);
  return status.ok() ? status : Within("table " + Quote(update.table), status);
}

}  // namespace replayring
