// The server that each input starts from.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/database/database.h"

namespace replayring::fuzz {

// "plain", "per" with prioritized samplers, and "fifo" with queues and a limiter. Each has two environments.
std::vector<Table> SmallTables();

std::shared_ptr<Database> EmptyDatabase();
// Has those tables, with some episodes from writer 1, and the weights "policy".
std::shared_ptr<Database> FilledDatabase();

// Ten steps of every field, for the environments that writer 1 holds.
absl::Status AppendSteps(TableStore& store);

// Draws from each sampler and uniformly, and looks at every byte. What isn't there is not waited for.
void SampleAll(TableStore& store);
void ReadAll(const Array& array);
void ReadAll(BatchData batch);

// A table's id is random, so an input has this in its place.
inline constexpr std::string_view kIdOfPer = "ID-OF-PE";
std::string WithTableId(std::string_view input, Database& database);

// Memory of exactly that size, so that AddressSanitizer sees an access just beyond it.
absl::StatusOr<Buffer> AllocateExactly(int64_t bytes);

}  // namespace replayring::fuzz
