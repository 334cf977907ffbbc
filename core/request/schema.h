// Checks names, fields and tables, and looks up the fields of a table.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/status.h"
#include "core/request/step_flags.h"
#include "replayring/table.h"

namespace replayring {

absl::Status CheckRange(std::string_view name, int64_t value, int64_t lowest, int64_t highest);

// `kind` says what is being named, such as "table", and appears in the error.
absl::Status CheckName(std::string_view kind, std::string_view name);

// Checks that `names` are the leaves of a tree: valid, distinct, and none a group of another.
absl::Status CheckLeafNames(std::string_view kind, std::vector<std::string_view> names);

// Returns the index of the GPU that a valid table asks for, or nothing for a table on the CPU.
std::optional<int> GpuIndex(const Table& table);

// Returns how many bytes one step takes in the field, or in all fields of the table.
int64_t RowBytes(const Field& field);
int64_t RowBytes(const Table& table);

// Returns the shape of an array of many steps: the `leading` axes, and then those of one step.
inline Shape Prepend(Shape leading, const Shape& step) {
  leading.insert(leading.end(), step.begin(), step.end());
  return leading;
}

// Returns the words that a message begins with: table "replay", or table "replay", field "obs".
std::string Label(const Table& table);
std::string Label(const Table& table, std::string_view field);

// Puts the table's label before an error.
template <typename T>
absl::StatusOr<T> Within(const Table& table, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(Label(table), result.status());
}

// Returns the index of the field called `name`. The index `hint` is tried first, as most callers keep the table's
// order.
absl::StatusOr<size_t> FindField(const Table& table, std::string_view name, size_t hint = 0);

// Returns, for each field of `table`, the array of that name or null. Unknown and repeated names are refused.
absl::StatusOr<std::vector<const Array*>> MatchFields(const Table& table, const Arrays& arrays);

// Returns the indexes of the fields that `names` select, in the order named. A name may be that of a group of fields.
// An empty list selects every field.
absl::StatusOr<std::vector<size_t>> SelectFields(const Table& table, std::span<const std::string> names);

}  // namespace replayring
