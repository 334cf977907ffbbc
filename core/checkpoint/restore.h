// Which checkpoint a server starts from, and what that means for the others in its folder.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/base/wait.h"
#include "core/checkpoint/file.h"
#include "core/checkpoint/folder.h"

namespace replayring {

struct Restored {
  LoadedContents contents = {};
  std::filesystem::path path = {};  // Empty if there was no checkpoint.
  bool is_newest = true;            // Whether a start without `restore` would now choose the same file.
};

// Loads the checkpoint that `restore` names, or else the newest whole one of the folder, which may be null. It is
// DataLoss if the named one is damaged, or if all are.
//
// Any checkpoint of the folder that has something which was not loaded is protected from rotation. One that `restore`
// names in the folder becomes its newest.
absl::StatusOr<Restored> RestoreCheckpoint(CheckpointFolder* folder, const std::optional<std::string>& restore,
                                           std::span<const Table> configured, TableMaker make, Wait& wait);

}  // namespace replayring
