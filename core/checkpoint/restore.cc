#include "core/checkpoint/restore.h"

#include <fcntl.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/checkpoint/progress_log.h"
#include "core/os/files.h"

namespace replayring {
namespace {

using Paths = std::vector<std::filesystem::path>;
using Loader = absl::FunctionRef<absl::StatusOr<LoadedContents>(const std::string& path)>;

absl::StatusOr<LoadedContents> Load(const std::string& path, std::span<const Table> configured, TableMaker make,
                                    Wait& wait) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) {
    const std::string cause = LastError();
    return FailedPrecondition("cannot restore {}: {}", Quote(path), cause);
  }
  ProgressLog log("restoring " + Quote(path));
  absl::StatusOr<LoadedContents> contents = ReadCheckpoint(file, configured, make, [&](int64_t bytes) {
    log.Note(bytes);
    return wait.CheckCancelled();
  });
  if (absl::IsDataLoss(contents.status())) {
    return Within(fmt::format("the checkpoint {} is damaged", Quote(path)), contents.status());
  }
  if (!contents.ok()) return Within("cannot restore " + Quote(path), contents.status());
  log.Done("restored", path);
  return contents;
}

absl::StatusOr<Restored> LoadNewestWhole(const Paths& paths, Loader load) {
  if (paths.empty()) return Restored();
  std::string first_damage;
  for (size_t i = 0; i < paths.size(); ++i) {
    absl::StatusOr<LoadedContents> contents = load(paths[i]);
    if (absl::IsDataLoss(contents.status())) {
      LogWarning(Message(contents.status()));
      if (i == 0) first_damage = Message(contents.status());
      continue;
    }
    RR_RETURN_IF_ERROR(contents.status());
    if (i > 0) {
      LogWarning(fmt::format("fell back to the older checkpoint {}; all that came after it is lost",
                             Quote(paths[i].string())));
    }
    std::ranges::for_each(std::span(paths).first(i), CheckpointFolder::SetAside);
    return Restored{*std::move(contents), paths[i]};
  }
  return DataLoss("{}, and no older one is whole; move the checkpoints away to start empty", first_damage);
}

// Returns the file that `restore` names. A name in the folder wins over a file of the working directory. If the file
// is one of `listed`, its path is spelled as it is there.
absl::StatusOr<std::filesystem::path> Locate(const std::string& restore, const CheckpointFolder* folder,
                                             const Paths& listed) {
  RR_ASSIGN_OR_RETURN(std::filesystem::path path, UserPath("restore", restore));
  std::error_code error;
  if (folder != nullptr && restore.find('/') == std::string::npos) {
    // If the system cannot say whether the file is there, reading it either works or gives the reason.
    if (exists(folder->PathOf(restore), error) || (error && error != std::errc::filename_too_long)) {
      path = folder->PathOf(restore);
    }
  }
  if (is_directory(path, error)) {
    return InvalidArgument("restore {} is a folder; give a checkpoint's name or file, or use checkpoint_dir",
                           Quote(restore));
  }
  if (!exists(path, error) && !error) {
    std::vector<std::string> names;
    std::ranges::transform(listed, std::back_inserter(names), [](const auto& each) { return each.stem().string(); });
    return NotFound("restore: there is no checkpoint {}; {}", Quote(restore),
                    folder != nullptr ? fmt::format("{} has {}", Quote(folder->path().string()), QuoteList(names))
                                      : "without a checkpoint_dir, it must be the path of a file");
  }
  const auto same = std::ranges::find_if(listed, [&](const auto& each) { return equivalent(each, path, error); });
  return same != listed.end() ? *same : path;
}

}  // namespace

absl::StatusOr<Restored> RestoreCheckpoint(CheckpointFolder* folder, const std::optional<std::string>& restore,
                                           std::span<const Table> configured, TableMaker make, Wait& wait) {
  const auto load = [&](const std::string& path) { return Load(path, configured, make, wait); };
  Paths listed;
  if (folder != nullptr) {
    RR_ASSIGN_OR_RETURN(listed, folder->List());
  }
  Restored restored;
  if (restore) {
    RR_ASSIGN_OR_RETURN(restored.path, Locate(*restore, folder, listed));
    RR_ASSIGN_OR_RETURN(restored.contents, load(restored.path));
    restored.is_newest = std::ranges::count(listed, restored.path) > 0;
    for (const std::filesystem::path& path : listed) {
      const bool chosen = path == restored.path;
      RR_RETURN_IF_ERROR(folder->Protect(
          path, chosen ? "a server was told to restore it"
                       : fmt::format("a server was told to restore {} instead", Quote(restored.path.string()))));
      if (chosen) break;
    }
    if (restored.is_newest && listed.front() != restored.path) RR_RETURN_IF_ERROR(folder->MakeNewest(restored.path));
  } else {
    RR_ASSIGN_OR_RETURN(restored, LoadNewestWhole(listed, load));
  }
  if (restored.contents.left_out.empty()) return restored;
  const std::string left_out = absl::StrJoin(restored.contents.left_out, "; ");
  LogWarning(fmt::format("not all of {} is loaded: {}", Quote(restored.path.string()), left_out));
  if (std::ranges::count(listed, restored.path) > 0) {
    RR_RETURN_IF_ERROR(folder->Protect(restored.path, "a server started from only a part of it"));
  }
  return restored;
}

}  // namespace replayring
