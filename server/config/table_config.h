// Reads the `tables` of a config file. The keys and their types come from the messages of replay.proto.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "replayring/table.h"
#include "server/config/yaml_tree.h"

namespace replayring {

absl::Status ReadTables(const YamlEntry& list, std::vector<Table>& tables);

}  // namespace replayring
