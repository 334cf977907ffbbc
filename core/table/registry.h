#pragma once

#include <vector>

#include "core/selection/selector.h"
#include "core/storage/column.h"

namespace replayring {

// The kinds of samplers and columns that a server has. Each sampler and field goes to the first factory that takes it.
struct Registry {
  static const Registry& BuiltIn();

  std::vector<SelectorFactory> selectors;
  std::vector<ColumnFactory> columns;
};

}  // namespace replayring
