// Fills a new server from its checkpoint and its configuration.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "core/base/wait.h"
#include "core/checkpoint/checkpointer.h"
#include "core/database/table_set.h"
#include "core/database/weight_store.h"

namespace replayring {

// The parts of a server that a start-up fills. The checkpointer is null if the server keeps no checkpoints.
struct ServerParts {
  TableSet& tables;
  WeightStore& weights;
  Checkpointer* checkpointer;
};

// Loads the checkpoint that `restore` names, or else the newest one of the checkpointer's folder. A table that is also
// in `configured` gets the settings given there, and configured tables that the checkpoint lacks are created. Last, it
// starts the checkpointer.
absl::Status StartUp(const ServerParts& server, std::span<const Table> configured,
                     const std::optional<std::string>& restore, Wait& wait);

}  // namespace replayring
