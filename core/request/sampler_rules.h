// Checks a table's samplers and its limiter, and looks samplers up by name.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/request/sampler_kinds.h"
#include "replayring/table.h"

namespace replayring {

absl::Status CheckSamplers(const Table& table);

// Returns the words that a message begins with: table "replay", sampler "per".
std::string Label(const Table& table, const Sampler& sampler);

// Both return an index into table.samplers. FindPrioritized takes an empty name to mean the table's only
// prioritized sampler.
absl::StatusOr<size_t> FindSampler(const Table& table, std::string_view name);
absl::StatusOr<size_t> FindPrioritized(const Table& table, std::string_view name);

absl::Status CheckPriority(double priority);

inline bool IsPrioritized(const Sampler& sampler) { return TraitsOf(sampler).has_priorities; }
inline bool IsBlockingQueue(const Sampler& sampler) { return TraitsOf(sampler).blocks_appends; }
// Returns whether an append to this table can have to wait for a learner.
bool PacesWriters(const Table& table);
// Returns whether appending this many rows to a ring could complete a slice of a blocking queue and also overwrite it.
bool MayOverwriteOwnSlices(const Table& table, int64_t rows);

}  // namespace replayring
