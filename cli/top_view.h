#pragma once

#include <string>
#include <vector>

#include "replayring/v1/replay.pb.h"

namespace replayring {

// Returns the lines of `replayring top`, for the time between two answers. They fit 80 columns.
std::vector<std::string> ViewOfStats(const std::string& address, const v1::GetStatsResponse& before,
                                     const v1::GetStatsResponse& now);

}  // namespace replayring
