#include "core/os/files.h"

#include <cstdlib>
#include <fstream>

#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::StatusOr<std::filesystem::path> UserPath(std::string_view setting, const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    return InvalidArgument("{} must be a path, got {}", setting, Quote(path));
  }
  const char* const home = std::getenv("HOME");  // NOLINT(concurrency-mt-unsafe)
  const bool at_home = home != nullptr && (path == "~" || path.starts_with("~/"));
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(at_home ? home + path.substr(1) : path, error);
  if (error) return InvalidArgument("{} {}: {}", setting, Quote(path), error.message());
  return absolute;
}

absl::StatusOr<std::string> ReadUserFile(std::string_view setting, const std::string& path) {
  constexpr std::streamsize kMostBytes = 1 << 20;
  RR_ASSIGN_OR_RETURN(const std::filesystem::path absolute, UserPath(setting, path));
  std::string text(kMostBytes + 1, '\0');
  std::ifstream file(absolute, std::ios::binary);
  if (file.read(text.data(), std::ssize(text))) {
    return InvalidArgument("{} {} is larger than {}", setting, Quote(path), FormatBytes(kMostBytes));
  }
  if (!file.is_open() || file.bad()) {
    const std::string cause = LastError();
    return InvalidArgument("cannot read {} {}: {}", setting, Quote(path), cause);
  }
  text.resize(file.gcount());
  return text;
}

absl::StatusOr<std::string> ReadUserText(std::string_view setting, const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  RR_ASSIGN_OR_RETURN(std::string text, ReadUserFile(setting, path));
  if (text.find('\0') != std::string::npos) {
    return InvalidArgument("{} {} is UTF-16, or is not text; save it as UTF-8", setting, Quote(path));
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace replayring
