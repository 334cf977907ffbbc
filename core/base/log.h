// The library's log, on standard error. Only warnings show until SetLogLevel() is called.
#pragma once

#include <string>

namespace replayring {

void LogInfo(const std::string& message);
void LogWarning(const std::string& message);

// Takes one of spdlog's level names: "info", "warning", "off" and so on.
void SetLogLevel(const std::string& level);

}  // namespace replayring
