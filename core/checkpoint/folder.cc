#include "core/checkpoint/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>

#include "absl/cleanup/cleanup.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

constexpr std::string_view kNamePrefix = "checkpoint-";
constexpr std::string_view kWhole = ".rr";
constexpr std::string_view kPartial = ".partial";
constexpr std::string_view kDamaged = ".damaged";
constexpr int kDigits = 10;

struct Numbered {
  int64_t number;
  CheckpointFolder::Path path;
};

// The files of any of the three kinds, newest first.
absl::StatusOr<std::vector<Numbered>> ListNumbered(const CheckpointFolder::Path& folder) {
  std::vector<Numbered> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string stem = entry->path().stem();
    if (!stem.starts_with(kNamePrefix) || stem.size() != kNamePrefix.size() + kDigits) continue;
    uint64_t number = 0;
    const char* const last = stem.data() + stem.size();
    if (std::from_chars(last - kDigits, last, number).ptr == last) {
      files.push_back({static_cast<int64_t>(number), entry->path()});
    }
  }
  if (error) return FailedPrecondition("cannot list {}: {}", Quote(folder.string()), error.message());
  std::ranges::sort(files, std::greater(), &Numbered::number);
  return files;
}

absl::Status Cannot(std::string_view action, const CheckpointFolder::Path& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT;
  const std::string cause = LastError();
  return {full ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kFailedPrecondition,
          fmt::format("cannot {} {}: {}", action, Quote(path.string()), cause)};
}

absl::Status SyncFolder(const CheckpointFolder::Path& path) {
  const FileDescriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // Some network file systems cannot, and have no need to.
  return folder.valid() && (fsync(folder.get()) == 0 || errno == EINVAL) ? absl::OkStatus() : Cannot("sync", path);
}

}  // namespace

absl::StatusOr<CheckpointFolder> CheckpointFolder::Open(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return FailedPrecondition("cannot make the folder {}: {}", Quote(path.string()), error.message());
  FileDescriptor lock(open((path / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!lock.valid()) return Cannot("write to", path);
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return Cannot("lock", path);
    return FailedPrecondition("another server is using {}; each needs a checkpoint_dir of its own",
                              Quote(path.string()));
  }
  CheckpointFolder folder(path, std::move(lock));
  RR_ASSIGN_OR_RETURN(const std::vector<Numbered> files, ListNumbered(path));
  for (const Numbered& file : files) {
    if (file.path.extension() == kPartial) unlink(file.path.c_str());
  }
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() != kWhole || std::ranges::count(files, entry->path(), &Numbered::path) > 0) continue;
    LogWarning(fmt::format("{} is ignored: a checkpoint is named like {}{:0{}}{}", Quote(entry->path().string()),
                           kNamePrefix, 1, kDigits, kWhole));
  }
  if (!files.empty()) folder.last_number_ = files.front().number;
  return folder;
}

absl::StatusOr<std::vector<CheckpointFolder::Path>> CheckpointFolder::List() const {
  RR_ASSIGN_OR_RETURN(const std::vector<Numbered> files, ListNumbered(path_));
  std::vector<Path> whole;
  for (const Numbered& file : files) {
    if (file.path.extension() == kWhole) whole.push_back(file.path);
  }
  return whole;
}

absl::StatusOr<CheckpointFolder::Path> CheckpointFolder::Add(
    absl::FunctionRef<absl::Status(const FileDescriptor&)> write, int64_t keep) {
  const Path partial = path_ / fmt::format("{}{:0{}}{}", kNamePrefix, last_number_ + 1, kDigits, kPartial);
  Path whole = Path(partial).replace_extension(kWhole);
  const FileDescriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file.valid()) return Cannot("create", partial);
  const absl::Cleanup remove = [&] { unlink(partial.c_str()); };
  RR_RETURN_IF_ERROR(Within("cannot write " + Quote(whole.string()), write(file)));
  if (rename(partial.c_str(), whole.c_str()) != 0) return Cannot("rename", partial);
  ++last_number_;
  RR_RETURN_IF_ERROR(SyncFolder(path_));

  RR_ASSIGN_OR_RETURN(const std::vector<Path> all, List());
  for (const Path& old : std::span(all).subspan(std::min(keep, std::ssize(all)))) {
    if (unlink(old.c_str()) != 0) LogWarning(Message(Cannot("remove", old)));
  }
  return whole;
}

void CheckpointFolder::SetAside(const Path& damaged) {
  if (rename(damaged.c_str(), Path(damaged).replace_extension(kDamaged).c_str()) != 0) {
    LogWarning(Message(Cannot("rename", damaged)));
  }
}

}  // namespace replayring
