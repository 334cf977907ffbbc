// The files and folders that users name in settings.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace replayring {

// Absolute, with "~/" for the home folder as in a shell. `setting` names it in an error.
absl::StatusOr<std::filesystem::path> UserPath(std::string_view setting, const std::string& path);

// All of a small file.
absl::StatusOr<std::string> ReadUserFile(std::string_view setting, const std::string& path);

// The same, without the mark that some editors put before UTF-8. UTF-16 is refused by name.
absl::StatusOr<std::string> ReadUserText(std::string_view setting, const std::string& path);

}  // namespace replayring
