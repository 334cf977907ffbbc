#include "core/checkpoint/version_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/numbers.h"
#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/os/disk.h"

namespace replayring {
namespace {

constexpr size_t kVersionDigits = 20;

}  // namespace

absl::StatusOr<std::unique_ptr<VersionFile>> VersionFile::Open(const std::filesystem::path& folder) {
  std::unique_ptr<VersionFile> versions(new VersionFile(folder / "weights.versions"));
  if (access(versions->path_.c_str(), F_OK) != 0 && errno == ENOENT) return versions;
  RR_ASSIGN_OR_RETURN(const std::string text, ReadWholeFile(versions->path_));
  // A crash may have left half a line at the end. Its version was never given out.
  int64_t& begin = versions->end_;
  for (size_t end = 0; (end = text.find('\n', begin)) != std::string::npos; begin = static_cast<int64_t>(end) + 1) {
    const std::string line = text.substr(begin, end - begin);
    int64_t version = 0;
    if (line.size() <= kVersionDigits || !absl::SimpleAtoi(line.substr(0, kVersionDigits), &version)) continue;
    const std::string name = line.substr(kVersionDigits + 1);
    versions->read_[name] = std::clamp<int64_t>(version, 0, kHugeSize);
    versions->offsets_[name] = begin;
  }
  return versions;
}

// A full disk is no reason to stop the training. An actor that is ahead of the file is served all the same: see
// WeightStore::Fetch.
void VersionFile::Reserve(std::string_view name, int64_t version) {
  const absl::Status status = CatchOutOfMemory([&] {
    return Within("after a crash, the versions of weights would count on from an earlier one",
                  Write(std::string(name), version));
  });
  if (!std::exchange(failing_, !status.ok())) LogIfError(status);
}

absl::Status VersionFile::Write(const std::string& name, int64_t version) {
  if (!file_.valid()) {
    RR_ASSIGN_OR_RETURN(FileDescriptor file, OpenPrivate(path_, O_WRONLY | O_DSYNC));
    RR_RETURN_IF_ERROR(SyncFolder(path_.parent_path()));
    file_ = std::move(file);
  }
  const std::string line = fmt::format("{:0{}} {}\n", version, kVersionDigits, name);
  std::optional<int64_t>& offset = offsets_[name];
  if (pwrite(file_.get(), line.data(), line.size(), offset.value_or(end_)) != std::ssize(line)) {
    return Cannot("write", path_);
  }
  if (!offset) offset = std::exchange(end_, end_ + std::ssize(line));
  return absl::OkStatus();
}

}  // namespace replayring
