#pragma once

#include "core/storage/column.h"

namespace replayring {

// Plain rows in one [env, position, row] block, so that a slice is one or two contiguous runs. It takes any field.
std::unique_ptr<Column> MakeDenseColumn(const ColumnContext& context);

}  // namespace replayring
