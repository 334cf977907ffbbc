#include "core/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>

namespace replayring {
namespace {

// Outside spdlog's registry, which belongs to the application. Never destroyed, as threads may log during exit.
spdlog::logger& Logger() {
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("replayring", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_level(spdlog::level::warn);
    return made;
  }();
  return *logger;
}

}  // namespace

void LogInfo(const std::string& message) { Logger().log(spdlog::level::info, spdlog::string_view_t(message)); }

void LogWarning(const std::string& message) { Logger().log(spdlog::level::warn, spdlog::string_view_t(message)); }

void SetLogLevel(const std::string& level) { Logger().set_level(spdlog::level::from_str(level)); }

}  // namespace replayring
