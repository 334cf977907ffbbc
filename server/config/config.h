// The YAML file of `replayring serve`. docs/configuration.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "replayring/server.h"

namespace replayring {

inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7373";

struct ServerConfig {
  ServerOptions options = {.address = std::string(kDefaultAddress)};
  std::vector<Table> tables;
};

// Every error of ParseConfig starts with the line that it is about. LoadConfig puts the path before that.
absl::StatusOr<ServerConfig> ParseConfig(const std::string& text);
absl::StatusOr<ServerConfig> LoadConfig(const std::filesystem::path& path);

}  // namespace replayring
