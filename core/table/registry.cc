#include "core/table/registry.h"

#include "core/selection/prioritized/prioritized_selector.h"
#include "core/selection/queue/queue_selector.h"
#include "core/storage/dense_column.h"

namespace replayring {

const Registry& Registry::BuiltIn() {
  static const auto* const kBuiltIn = new Registry{
      .selectors = {MakePrioritizedSelector, MakeQueueSelector},
      .columns = {MakeDenseColumn},
  };
  return *kBuiltIn;
}

}  // namespace replayring
