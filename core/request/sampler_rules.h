// The rules for a table's samplers and its limiter.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "replayring/table.h"

namespace replayring {

absl::Status CheckSamplers(const Table& table);

// How messages begin: table "replay", sampler "per".
std::string Label(const Table& table, const Sampler& sampler);

// As one would write it in Python.
std::string Describe(const Sampler& sampler);
std::string Describe(const SamplesPerInsert& limiter);

// How the samplers and the limiter of `wanted` differ from those of `existing`, or nothing.
std::string DescribeSamplerDifference(const Table& existing, const Table& wanted);

// Both return an index into table.samplers. For the second, no name stands for the only prioritized one.
absl::StatusOr<size_t> FindSampler(const Table& table, std::string_view name);
absl::StatusOr<size_t> FindPrioritized(const Table& table, std::string_view name);

absl::Status CheckPriority(double priority);

inline bool IsPrioritized(const Sampler& sampler) { return std::holds_alternative<Prioritized>(sampler.kind); }
bool IsBlockingQueue(const Sampler& sampler);
// Whether an append can have to wait for a learner.
bool PacesWriters(const Table& table);
// Whether appending this many rows to a ring could complete a slice of a blocking queue and also overwrite it.
bool MayOverwriteOwnSlices(const Table& table, int64_t rows);

}  // namespace replayring
