#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"

namespace replayring {

// The last version that was given to each name of weights, in a file of the checkpoint folder. Actors may hold versions
// far beyond the newest checkpoint's, so a server that has crashed must count on from these.
//
// Each name has a line: 20 digits, a space and the name. The digits are overwritten in place.
class VersionFile {
 public:
  using Versions = std::map<std::string, int64_t, std::less<>>;

  static absl::StatusOr<std::unique_ptr<VersionFile>> Open(const std::filesystem::path& folder);

  // The last version that earlier runs gave to each name.
  const Versions& Read() const { return read_; }
  // Returns once a later run would find this version. It only logs a failure.
  void Reserve(std::string_view name, int64_t version);

 private:
  explicit VersionFile(std::filesystem::path path) : path_(std::move(path)) {}

  absl::Status Write(const std::string& name, int64_t version);

  const std::filesystem::path path_;
  FileDescriptor file_;  // Opened by the first publish.
  Versions read_;
  std::map<std::string, std::optional<int64_t>> offsets_;  // Where each name's line begins, once it is written.
  int64_t end_ = 0;                                        // Where the last whole line ends.
  bool failing_ = false;  // Whether the last write failed. Only the first of several failures is logged.
};

}  // namespace replayring
