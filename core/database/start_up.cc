#include "core/database/start_up.h"

#include <unordered_set>

#include "core/base/status.h"
#include "core/checkpoint/restore.h"
#include "core/checkpoint/version_file.h"
#include "core/os/pages.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

absl::StatusOr<Contents> CurrentContents(const ServerParts& server) {
  RR_RETURN_IF_ERROR(server.tables.CheckOpen());
  return Contents{server.tables.All(), server.weights.All()};
}

absl::Status Adopt(const ServerParts& server, const Contents& contents) {
  for (const NamedWeights& weights : contents.weights) RR_RETURN_IF_ERROR(server.weights.Restore(weights));
  for (const std::shared_ptr<TableStore>& store : contents.tables) RR_RETURN_IF_ERROR(server.tables.Add(store));
  return absl::OkStatus();
}

// `revision` describes the server as it was loaded, before any further table was created.
absl::Status StartSaving(const ServerParts& server, const Restored& restored, Contents::Revision revision, Wait& wait) {
  Checkpointer& checkpointer = *server.checkpointer;
  RR_ASSIGN_OR_RETURN(std::unique_ptr<VersionFile> versions, VersionFile::Open(checkpointer.folder().path()));
  server.weights.CountOnFrom(std::move(versions));
  // New settings are worth a save, unless they have cost some of the data. The old checkpoint then stays the newest
  // for as long as nothing changes, so that a start with the old settings finds it.
  const bool saved = restored.is_newest && (!restored.contents.reconfigured || !restored.contents.left_out.empty());
  checkpointer.Start([server] { return CurrentContents(server); },
                     saved ? std::optional(Checkpointer::Saved{restored.path, std::move(revision)}) : std::nullopt);
  // A checkpoint from elsewhere is saved here at once. Otherwise a crash would lead back to the folder's earlier run.
  return restored.is_newest ? absl::OkStatus() : checkpointer.Request("", wait).status();
}

absl::Status RestoreAndCreate(const ServerParts& server, std::span<const Table> configured,
                              const std::optional<std::string>& restore, TableMaker make, Wait& wait) {
  CheckpointFolder* const folder = server.checkpointer != nullptr ? &server.checkpointer->folder() : nullptr;
  RR_ASSIGN_OR_RETURN(const Restored restored, RestoreCheckpoint(folder, restore, configured, make, wait));
  if (!restored.path.empty()) TrimHeap();  // The buffers that the file was read into have been freed.
  RR_RETURN_IF_ERROR(Adopt(server, restored.contents));
  RR_ASSIGN_OR_RETURN(const Contents loaded, CurrentContents(server));
  for (const Table& table : configured) RR_RETURN_IF_ERROR(server.tables.Create(table, wait));
  return folder != nullptr ? StartSaving(server, restored, loaded.revision(), wait) : absl::OkStatus();
}

}  // namespace

absl::Status StartUp(const ServerParts& server, std::span<const Table> configured,
                     const std::optional<std::string>& restore, Wait& wait) {
  std::unordered_set<std::string_view> configured_names;
  for (const Table& table : configured) configured_names.insert(table.name);
  std::optional<std::string> unconfigured;
  const auto make = [&](const Table& table) {
    if (!configured_names.contains(table.name)) unconfigured = Label(table);
    return server.tables.Build(table);
  };
  absl::Status status = RestoreAndCreate(server, configured, restore, make, wait);
  if (!unconfigured || !(absl::IsResourceExhausted(status) || absl::IsFailedPrecondition(status))) return status;
  return {status.code(),
          fmt::format("{}. The checkpoint has a {} that is not configured; if that is in the way, configure "
                      "it with a capacity of 1, and then delete it",
                      Message(status), *unconfigured)};
}

}  // namespace replayring
