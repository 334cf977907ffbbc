// The library's log, on standard error. Only warnings show until SetLogLevel() is called.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace replayring {

// These never throw. A message for which there is no memory is dropped.
void LogInfo(std::string_view message);
void LogWarning(std::string_view message);
// Logs an error's message as a warning, and does nothing if the status is OK.
void LogIfError(const absl::Status& status);

// Takes one of spdlog's level names: "info", "warning", "off" and so on.
void SetLogLevel(const std::string& level);

}  // namespace replayring
