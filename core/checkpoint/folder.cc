#include "core/checkpoint/folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/checkpoint/records.h"
#include "core/os/disk.h"
#include "core/os/folder_lock.h"

namespace replayring {
namespace {

using Path = CheckpointFolder::Path;

constexpr std::string_view kNamePrefix = "checkpoint-";
constexpr std::string_view kWhole = ".rr";
constexpr std::string_view kPartial = ".partial";
constexpr std::string_view kDamaged = ".damaged";
constexpr std::string_view kKeepNote = ".keep";
constexpr std::string_view kNameNote = ".name";
constexpr int kDigits = 10;

std::optional<int64_t> NumberOf(const Path& file) {
  const std::string stem = file.stem();
  if (!stem.starts_with(kNamePrefix) || stem.size() != kNamePrefix.size() + kDigits) return std::nullopt;
  uint64_t number = 0;
  const char* const last = stem.data() + stem.size();
  if (std::from_chars(last - kDigits, last, number).ptr != last) return std::nullopt;
  return static_cast<int64_t>(number);
}

std::string FileNameOf(std::string_view name) {
  return fmt::format("{}{}", name, name.ends_with(kWhole) ? "" : kWhole);
}

Path WithExtension(Path path, std::string_view extension) { return path.replace_extension(extension); }

// Returns all of the folder's files: the numbered ones newest first, and then the others.
absl::StatusOr<std::vector<Path>> ListFiles(const Path& folder) {
  RR_ASSIGN_OR_RETURN(std::vector<Path> files, ListFolder(folder));
  std::ranges::sort(files, std::greater(), NumberOf);
  return files;
}

bool IsNumbered(const Path& file, std::string_view extension) {
  return NumberOf(file) && file.extension() == extension;
}

bool Has(const std::vector<Path>& files, const Path& file) { return std::ranges::find(files, file) != files.end(); }

absl::Status WriteNote(const Path& path, const std::string& text) {
  RR_ASSIGN_OR_RETURN(const FileDescriptor file, OpenPrivate(path, O_WRONLY | O_TRUNC));
  if (write(file.get(), text.data(), text.size()) != std::ssize(text) || fsync(file.get()) != 0) {
    return Cannot("write", path);
  }
  return SyncFolder(path.parent_path());
}

// A name's note counts as soon as its partial file is gone, so that file may only be removed after the note.
bool RemoveUnfinished(const Path& partial, const Path& note) {
  const auto remove = [](const Path& file) { return unlink(file.c_str()) == 0 || errno == ENOENT; };
  return remove(note) && remove(partial);
}

}  // namespace

absl::Status CheckCheckpointName(std::string_view name) {
  constexpr size_t kMostBytes = 240;  // With its extension, it must fit the usual limit of 255.
  if (name.empty() || name.size() > kMostBytes || !IsPrintable(name) || name.find('/') != std::string_view::npos ||
      name.starts_with('.')) {
    return InvalidArgument(
        R"(a checkpoint's name is one plain file name of up to {} bytes, without "/" or a leading ".", got {})",
        kMostBytes, Quote(name));
  }
  if (NumberOf(FileNameOf(name))) return InvalidArgument("{} is how the server names its own checkpoints", Quote(name));
  return absl::OkStatus();
}

absl::StatusOr<CheckpointFolder> CheckpointFolder::Open(const Path& given) {
  // If memory runs out while a name is joined to a path that ends in "/", libstdc++ frees a block twice.
  const Path path = given.has_filename() ? given : given.parent_path();
  std::error_code error;
  const bool made = std::filesystem::create_directories(path, error);
  if (error) return FailedPrecondition("cannot make the folder {}: {}", Quote(path.string()), error.message());
  if (made) std::filesystem::permissions(path, std::filesystem::perms::owner_all, error);  // The files are private too.
  RR_ASSIGN_OR_RETURN(FileDescriptor lock, LockFolder(path));
  CheckpointFolder folder(path, std::move(lock));
  RR_ASSIGN_OR_RETURN(const std::vector<Path> files, ListFiles(path));
  for (const Path& file : files) {
    if (IsNumbered(file, kPartial) && !RemoveUnfinished(file, WithExtension(file, kNameNote))) {
      return Cannot("remove", file);
    }
  }
  if (!files.empty()) folder.last_number_ = NumberOf(files.front()).value_or(0);
  return folder;
}

Path CheckpointFolder::NextPath(std::string_view extension) const {
  return path_ / fmt::format("{}{:0{}}{}", kNamePrefix, last_number_ + 1, kDigits, extension);
}

Path CheckpointFolder::PathOf(std::string_view name) const { return path_ / FileNameOf(name); }

absl::StatusOr<std::vector<Path>> CheckpointFolder::List() const {
  RR_ASSIGN_OR_RETURN(const std::vector<Path> files, ListFiles(path_));
  std::vector<Path> whole;
  for (const Path& file : files) {
    if (IsNumbered(file, kWhole) && !Has(whole, file)) whole.push_back(file);
    if (!IsNumbered(file, kNameNote)) continue;
    RR_ASSIGN_OR_RETURN(const std::string name, ReadWholeFile(file));
    if (Has(files, path_ / name) && !Has(whole, path_ / name)) {
      whole.push_back(path_ / name);
    } else if (name.ends_with(kWhole)) {
      unlink(file.c_str());  // That checkpoint has since been removed, or saved again.
    }
  }
  std::vector<Path> copied;
  for (const Path& file : files) {
    if (file.extension() != kWhole || Has(whole, file)) continue;
    RR_ASSIGN_OR_RETURN(const bool real, BeginsLikeCheckpoint(file));
    LogWarning(
        fmt::format(real ? fmt::runtime("{} was not saved under that name in this folder, and so counts as its oldest")
                         : fmt::runtime("{} is ignored, because it is not a checkpoint"),
                    Quote(file.string())));
    if (real) copied.push_back(file);
  }
  std::error_code unused;
  std::ranges::sort(copied, std::greater(), [&](const Path& file) { return last_write_time(file, unused); });
  whole.insert(whole.end(), copied.begin(), copied.end());
  return whole;
}

absl::Status CheckpointFolder::MakeNewest(const Path& checkpoint) {
  RR_RETURN_IF_ERROR(WriteNote(NextPath(kNameNote), checkpoint.filename()));
  ++last_number_;
  return absl::OkStatus();
}

absl::StatusOr<Path> CheckpointFolder::Add(std::string_view name,
                                           absl::FunctionRef<absl::Status(const FileDescriptor&)> write) {
  const Path partial = NextPath(kPartial);
  Path whole = name.empty() ? WithExtension(partial, kWhole) : PathOf(name);
  const Path note = WithExtension(partial, kNameNote);
  absl::Cleanup undo = [&] {
    if (!RemoveUnfinished(partial, note)) ++last_number_;  // The next start removes what is left.
  };
  RR_ASSIGN_OR_RETURN(const FileDescriptor file, OpenPrivate(partial, O_WRONLY | O_TRUNC));
  RR_RETURN_IF_ERROR(Within("cannot write " + Quote(whole.string()), write(file)));
  if (!name.empty()) RR_RETURN_IF_ERROR(WriteNote(note, whole.filename()));
  if (rename(partial.c_str(), whole.c_str()) != 0) return Cannot("rename", partial);
  std::move(undo).Cancel();
  ++last_number_;
  RR_RETURN_IF_ERROR(SyncFolder(path_));
  return whole;
}

absl::Status CheckpointFolder::Rotate(int64_t keep) const {
  RR_ASSIGN_OR_RETURN(const std::vector<Path> files, ListFiles(path_));
  for (const Path& file : files) {
    if (!IsNumbered(file, kWhole) || Has(files, WithExtension(file, kKeepNote)) || keep-- > 0) continue;
    if (unlink(file.c_str()) != 0) return Cannot("remove", file);
  }
  return absl::OkStatus();
}

absl::Status CheckpointFolder::Protect(const Path& checkpoint, const std::string& reason) const {
  if (!NumberOf(checkpoint)) return absl::OkStatus();
  const Path note = WithExtension(checkpoint, kKeepNote);
  if (access(note.c_str(), F_OK) == 0) return absl::OkStatus();
  RR_RETURN_IF_ERROR(WriteNote(note, reason + "\n"));
  LogWarning(fmt::format("{} is kept until you remove it, because {}", Quote(checkpoint.string()), reason));
  return absl::OkStatus();
}

void CheckpointFolder::SetAside(const Path& damaged) {
  if (rename(damaged.c_str(), WithExtension(damaged, kDamaged).c_str()) != 0) {
    LogIfError(Cannot("rename", damaged));
  }
}

}  // namespace replayring
