// The rules for names, fields and tables.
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

// `kind` is what the name names, for the message: "table", say.
absl::Status CheckName(std::string_view kind, std::string_view name);

// Checks that `names` are the leaves of a tree: valid, distinct, and none a group of another.
absl::Status CheckLeafNames(std::string_view kind, std::vector<std::string_view> names);

// The index of the GPU that a valid table asks for, if any.
std::optional<int> GpuIndex(const Table& table);

// Bytes in one step of the field, or of all fields.
int64_t RowBytes(const Field& field);
int64_t RowBytes(const Table& table);

// The shape of many steps: `leading` axes, then those of one step.
inline Shape Prepend(Shape leading, const Shape& step) {
  leading.insert(leading.end(), step.begin(), step.end());
  return leading;
}

// How messages begin: table "replay", or table "replay", field "obs".
std::string Label(const Table& table);
std::string Label(const Table& table, std::string_view field);

// Puts the table's label before an error.
template <typename T>
absl::StatusOr<T> Within(const Table& table, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(Label(table), result.status());
}

// The index of the field called `name`. Callers mostly keep the declared order, so `hint` is tried first.
absl::StatusOr<size_t> FindField(const Table& table, std::string_view name, size_t hint = 0);

// For each field of `table`, the array of that name, or null. Refuses unknown and repeated names.
absl::StatusOr<std::vector<const Array*>> MatchFields(const Table& table, const Arrays& arrays);

// The fields that `names` select, as leaves or as groups, in the order named. No names select all.
absl::StatusOr<std::vector<size_t>> SelectFields(const Table& table, std::span<const std::string> names);

// How `wanted` differs from `existing`, or nothing if they are equal but for the order of fields and samplers.
std::string DescribeDifference(const Table& existing, const Table& wanted);

// Of what shards must agree on: num_envs, and the fields and samplers in any order.
uint64_t LayoutHash(const Table& table);

}  // namespace replayring
