#pragma once

#include <span>
#include <string>

#include "replayring/table.h"

namespace replayring {

// Returns what `replayring info --json` prints. Scripts depend on its keys, which are those of the config file and of
// TableInfo.
std::string InfoAsJson(const std::string& address, std::span<const TableInfo> tables);

}  // namespace replayring
