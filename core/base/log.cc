#include "core/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <memory>

#include "core/base/out_of_memory.h"

namespace replayring {
namespace {

// The logger stays out of spdlog's registry, which belongs to the application. It is never destroyed, because threads
// may log during exit.
spdlog::logger& Logger() {
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("replayring", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_level(spdlog::level::warn);
    return made;
  }();
  return *logger;
}

void Log(spdlog::level::level_enum level, std::string_view message) {
  CatchOutOfMemory([&] { Logger().log(level, spdlog::string_view_t(message.data(), message.size())); }).IgnoreError();
}

}  // namespace

void LogInfo(std::string_view message) { Log(spdlog::level::info, message); }

void LogWarning(std::string_view message) { Log(spdlog::level::warn, message); }

void LogIfError(const absl::Status& status) {
  if (!status.ok()) LogWarning({status.message().data(), status.message().size()});
}

void SetLogLevel(const std::string& level) { Logger().set_level(spdlog::level::from_str(level)); }

}  // namespace replayring
