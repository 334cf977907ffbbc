// Describes and compares the settings of valid tables. It works from their messages, so it needs no change for a new
// setting.
#pragma once

#include <cstdint>
#include <string>

#include "replayring/table.h"

namespace replayring {

namespace v1 {
class Table;
}  // namespace v1

// Like EncodeTable, but each sampler lists exactly the settings that apply to it.
v1::Table EffectiveSettings(const Table& table);

// Each returns what one would write in Python, such as SamplesPerInsert(ratio=8, unit="slices", tolerance=100).
std::string Describe(const Sampler& sampler);
std::string Describe(const SamplesPerInsert& limiter);

// Returns the first way in which `existing` is not as `wanted`, such as "its capacity is 100, not 5". The result is
// empty if the tables differ in nothing but their names and the order of their fields and samplers.
std::string DescribeDifference(const Table& existing, const Table& wanted);

// Returns a hash of what shards must agree on: num_envs, the fields' types and the samplers, in any order. It can be
// compared only between servers of one release. It takes microseconds, so compute it once for a table.
uint64_t LayoutHash(const Table& table);

}  // namespace replayring
