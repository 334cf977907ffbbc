#include "core/database/database.h"

#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/checkpoint/version_file.h"
#include "core/os/fork.h"
#include "core/os/system_memory.h"
#include "core/request/describe.h"
#include "core/request/schema.h"

namespace replayring {

absl::StatusOr<std::shared_ptr<Database>> Database::Create(const DatabaseOptions& options) {
  if (options.memory_limit && *options.memory_limit < 1) {
    return InvalidArgument("memory_limit must be a positive number of bytes, got {}", *options.memory_limit);
  }
  if (options.transit_limit && *options.transit_limit < 1) {
    return InvalidArgument("transit_limit must be a positive number of bytes, got {}", *options.transit_limit);
  }
  if (!(options.lease_timeout >= kMinLeaseSeconds && options.lease_timeout <= kMaxLeaseSeconds)) {
    return InvalidArgument("lease_timeout must be from {} to {} seconds, got {}", kMinLeaseSeconds, kMaxLeaseSeconds,
                           options.lease_timeout);
  }
  return MakeSharedUnlessForked<Database>(options, MemoryPlan::For(SystemMemory(), AnonymousMemory()));
}

Database::Database(const DatabaseOptions& options, const MemoryPlan& plan)
    : lease_timeout_(options.lease_timeout),
      executor_(options.executor),
      registry_(options.registry),
      memory_plan_(plan),
      budget_(std::make_shared<MemoryBudget>(options.memory_limit.value_or(plan.default_limit), plan.budget,
                                             options.transit_limit)),
      keyring_(options.keyring),
      weights_(budget_),
      lease_clock_([this] { ExpireLeases(); }) {}

Database::~Database() {
  Shutdown();
  lease_clock_.join();
}

absl::Status Database::CheckServing() const {
  const MutexLock lock(mutex_);
  return closed_;
}

absl::Status Database::CreateTable(const Table& table) {
  RR_RETURN_IF_ERROR(table.Validate());
  {
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(closed_);
    if (const auto existing = tables_.find(table.name); existing != tables_.end()) {
      const std::string difference = DescribeDifference(existing->second->table(), table);
      return difference.empty() ? absl::OkStatus() : FailedPrecondition("{} exists, and {}", Label(table), difference);
    }
    if (std::ssize(tables_) >= kMaxTables) {
      return ResourceExhausted("{}: a server has at most {} tables", Label(table), kMaxTables);
    }
    RR_ASSIGN_OR_RETURN(std::shared_ptr<TableStore> store, TableStore::Create(table, *budget_, executor_, registry_));
    tables_.emplace(table.name, std::move(store));
  }
  LogInfo(fmt::format("created {}: {} of {}, {} a step", Label(table), Count(table.num_envs, "ring"),
                      Count(table.capacity, "step"), FormatBytes(RowBytes(table))));
  return absl::OkStatus();
}

absl::Status Database::DeleteTable(std::string_view name) {
  std::shared_ptr<TableStore> store;
  {
    const MutexLock lock(mutex_);
    RR_ASSIGN_OR_RETURN(const auto found, FindLocked(name));
    store = found->second;
    tables_.erase(found);
  }
  store->Close(NotFound("{} was deleted", Label(store->table())));
  LogInfo("deleted " + Label(store->table()));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TableStore>> Database::Find(std::string_view name) const {
  const MutexLock lock(mutex_);
  RR_ASSIGN_OR_RETURN(const auto found, FindLocked(name));
  return found->second;
}

absl::StatusOr<Database::Tables::const_iterator> Database::FindLocked(std::string_view name) const {
  RR_RETURN_IF_ERROR(closed_);
  const auto found = tables_.find(name);
  if (found == tables_.end()) return NotFound("no table {}; the server has {}", Quote(name), QuoteList(NamesLocked()));
  return found;
}

absl::StatusOr<std::vector<std::string>> Database::TableNames() const {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  return NamesLocked();
}

absl::StatusOr<ServerStats> Database::Stats() const {
  Tables tables;
  {
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(closed_);
    tables = tables_;
  }
  ServerStats stats{.uptime = ToSeconds(Clock::now() - started_), .memory = budget_->Stats()};
  if (checkpointer_ != nullptr) stats.checkpoints = checkpointer_->Stats();
  for (const auto& [name, store] : tables) stats.tables.push_back(store->Stats());
  return stats;
}

std::vector<std::string> Database::NamesLocked() const {
  std::vector<std::string> names;
  names.reserve(tables_.size());
  for (const auto& [name, store] : tables_) names.push_back(name);
  return names;
}

absl::Status Database::Fill(std::span<const Table> configured, const CheckpointOptions& options, Wait& wait) {
  if (options.dir) {
    RR_ASSIGN_OR_RETURN(checkpointer_, Checkpointer::Open(*options.dir, options, run_id_));
  }
  std::optional<std::string> unconfigured;
  const auto make = [&](const Table& table) {
    if (std::ranges::count(configured, table.name, &Table::name) == 0) unconfigured = Label(table);
    return TableStore::Create(table, *budget_, executor_, registry_);
  };
  const auto fill = [&]() -> absl::Status {
    CheckpointFolder* const folder = checkpointer_ != nullptr ? &checkpointer_->folder() : nullptr;
    RR_ASSIGN_OR_RETURN(const Restored restored, RestoreCheckpoint(folder, options.restore, configured, make, wait));
    RR_RETURN_IF_ERROR(Adopt(restored.contents));
    RR_ASSIGN_OR_RETURN(const Contents loaded, CurrentContents());
    for (const Table& table : configured) RR_RETURN_IF_ERROR(CreateTable(table));
    return folder != nullptr ? StartSaving(restored, loaded.revision(), wait) : absl::OkStatus();
  };
  absl::Status status = fill();
  if (!unconfigured || !(absl::IsResourceExhausted(status) || absl::IsFailedPrecondition(status))) return status;
  return {status.code(),
          fmt::format("{}. The checkpoint has a {} that is not configured; if that is in the way, configure "
                      "it with a capacity of 1, and then delete it",
                      Message(status), *unconfigured)};
}

absl::Status Database::Adopt(const Contents& contents) {
  for (const NamedWeights& weights : contents.weights) RR_RETURN_IF_ERROR(weights_.Restore(weights));
  for (const std::shared_ptr<TableStore>& store : contents.tables) {
    const MutexLock lock(mutex_);
    tables_.emplace(store->table().name, store);
  }
  return absl::OkStatus();
}

absl::Status Database::StartSaving(const Restored& restored, Contents::Revision revision, Wait& wait) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<VersionFile> versions, VersionFile::Open(checkpointer_->folder().path()));
  weights_.CountOnFrom(std::move(versions));
  // New settings are worth a save, unless they have cost some of the data: the old checkpoint then stays the newest
  // for as long as nothing happens, and a start with the old settings finds it.
  const bool saved = restored.is_newest && (!restored.contents.reconfigured || !restored.contents.left_out.empty());
  checkpointer_->Start([this] { return CurrentContents(); },
                       saved ? std::optional(Checkpointer::Saved{restored.path, std::move(revision)}) : std::nullopt);
  // Or a crash would lead back to the run that was left behind.
  return restored.is_newest ? absl::OkStatus() : checkpointer_->Request("", wait).status();
}

absl::StatusOr<Contents> Database::CurrentContents() const {
  Contents contents{{}, weights_.All()};
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  for (const auto& [name, store] : tables_) contents.tables.push_back(store);
  return contents;
}

absl::StatusOr<std::string> Database::Checkpoint(const std::string& name, Wait& wait) {
  if (!name.empty()) RR_RETURN_IF_ERROR(CheckCheckpointName(name));
  RR_RETURN_IF_ERROR(CheckServing());
  if (checkpointer_ != nullptr) return checkpointer_->Request(name, wait);
  return FailedPrecondition("the server keeps no checkpoints; start it with checkpoint_dir (--checkpoint-dir)");
}

std::optional<Contents> Database::Shutdown() {
  const absl::Status reason = Unavailable("the server has stopped");
  Contents contents;
  {
    const MutexLock lock(mutex_);
    if (!std::exchange(closed_, reason).ok()) return std::nullopt;
    for (const auto& [name, store] : std::exchange(tables_, {})) contents.tables.push_back(store);
    closing_.NotifyAll();
  }
  for (const std::shared_ptr<TableStore>& store : contents.tables) store->Close(reason);
  contents.weights = weights_.Close(reason);
  if (checkpointer_ != nullptr) checkpointer_->Stop();
  return contents;
}

absl::Status Database::SaveLast(const Contents& contents) {
  return checkpointer_ != nullptr ? checkpointer_->SaveLast(contents) : absl::OkStatus();
}

void Database::ExpireLeases() {
  for (;;) {
    Tables tables;
    {
      const MutexLock lock(mutex_);
      const Clock::time_point tick = Clock::now() + ToDuration(lease_timeout_ / Leases::kTicksToExpire);
      while (closed_.ok() && Clock::now() < tick) closing_.WaitUntil(mutex_, tick);
      if (!closed_.ok()) return;
      tables = tables_;
    }
    for (const auto& [name, store] : tables) store->TickLeases();
  }
}

}  // namespace replayring
