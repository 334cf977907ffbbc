// Input that is stored column by column, as simulators that keep a structure of arrays hand it out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "replayring/array.h"

namespace replayring {

// Whether `array` is a matrix whose rows are wide and far more scattered than its columns.
bool IsTransposed(const Array& array);

// Copies the given rows of such a matrix to `out`, one after the other.
void GatherTransposed(const Array& matrix, std::span<const int64_t> rows, std::byte* out);

}  // namespace replayring
