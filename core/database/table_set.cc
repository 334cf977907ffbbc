#include "core/database/table_set.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/describe.h"
#include "core/request/schema.h"

namespace replayring {

absl::Status TableSet::Create(const Table& table, Wait& wait) {
  RR_RETURN_IF_ERROR(table.Validate());
  const std::string announcement =
      fmt::format("created {}: {} of {}, {} a step", Label(table), Count(table.num_envs, "ring"),
                  Count(table.capacity, "step"), FormatBytes(RowBytes(table)));
  {
    const MutexLock lock(mutex_);
    while (closed_.ok() && being_built_.contains(table.name)) {
      RR_RETURN_IF_ERROR(wait.Block(mutex_, build_ended_,
                                    [&] { return Obstacle{Label(table) + " is being created by another call"}; }));
    }
    RR_RETURN_IF_ERROR(closed_);
    if (const auto existing = tables_.find(table.name); existing != tables_.end()) {
      const std::string difference = DescribeDifference(existing->second.store->table(), table);
      return difference.empty() ? absl::OkStatus() : FailedPrecondition("{} exists, and {}", Label(table), difference);
    }
    if (std::ssize(tables_) + std::ssize(being_built_) >= kMaxTables) {
      return ResourceExhausted("{}: a server has at most {} tables", Label(table), kMaxTables);
    }
    being_built_.insert(table.name);
  }
  const absl::Cleanup end_build = [&] {
    const MutexLock lock(mutex_);
    being_built_.erase(table.name);
    build_ended_.NotifyAll();
  };
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<TableStore> store, BuildWhenItFits(table, wait));
  RR_RETURN_IF_ERROR(Add(store));
  LogInfo(announcement);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<TableStore>> TableSet::Build(const Table& table) const {
  return TableStore::Create(table, *budget_, executor_, registry_);
}

absl::StatusOr<std::shared_ptr<TableStore>> TableSet::BuildWhenItFits(const Table& table, Wait& wait) {
  for (;;) {
    // This is asked first, so that memory which is freed during the attempt leads to another attempt.
    const std::optional<std::string> deleted = AnyDeletedInUse();
    absl::StatusOr<std::shared_ptr<TableStore>> store = Build(table);
    if (!deleted || !absl::IsResourceExhausted(store.status())) return store;
    RR_RETURN_IF_ERROR(wait.Pause(
        {fmt::format("{} is waiting for the memory of the deleted table {}, which a checkpoint or a request still uses",
                     Label(table), Quote(*deleted))}));
    RR_RETURN_IF_ERROR(CheckOpen());
  }
}

absl::Status TableSet::Add(const std::shared_ptr<TableStore>& store) {
  // A weak pointer to the store itself would expire as its destructor begins, while the memory is still charged.
  struct Owner {
    std::shared_ptr<void> memory;
    std::shared_ptr<TableStore> store;
  };
  const auto owner = std::make_shared<Owner>(Owner{std::make_shared<char>(), store});
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  tables_.emplace(store->table().name, Entry{{owner, store.get()}, owner->memory});
  return absl::OkStatus();
}

absl::Status TableSet::Delete(std::string_view name) {
  const std::string announcement = "deleted table " + Quote(name);
  const absl::Status reason = NotFound("table {} was deleted", Quote(name));
  std::shared_ptr<TableStore> store;
  {
    const MutexLock lock(mutex_);
    RR_ASSIGN_OR_RETURN(const auto found, FindLocked(name));
    ForgetFreed();
    store = std::move(deleted_.insert(tables_.extract(found))->second.store);
  }
  store->Close(reason);
  LogInfo(announcement);
  return absl::OkStatus();
}

std::optional<std::string> TableSet::AnyDeletedInUse() {
  const MutexLock lock(mutex_);
  ForgetFreed();
  return deleted_.empty() ? std::nullopt : std::optional(deleted_.begin()->first);
}

void TableSet::ForgetFreed() {
  std::erase_if(deleted_, [](const auto& deleted) { return deleted.second.memory.expired(); });
}

absl::StatusOr<std::shared_ptr<TableStore>> TableSet::Find(std::string_view name) const {
  const MutexLock lock(mutex_);
  RR_ASSIGN_OR_RETURN(const auto found, FindLocked(name));
  return found->second.store;
}

absl::StatusOr<TableSet::Tables::const_iterator> TableSet::FindLocked(std::string_view name) const {
  constexpr size_t kMostListed = 100;
  RR_RETURN_IF_ERROR(closed_);
  const auto found = tables_.find(name);
  if (found != tables_.end()) return found;
  return NotFound("no table {}; the server has {}", Quote(name), QuoteList(FirstNames(kMostListed), tables_.size()));
}

std::vector<std::string> TableSet::Names() const {
  const MutexLock lock(mutex_);
  return FirstNames(tables_.size());
}

std::vector<std::string> TableSet::FirstNames(size_t most) const {
  std::vector<std::string> names;
  for (auto table = tables_.begin(); table != tables_.end() && names.size() < most; ++table) {
    names.push_back(table->first);
  }
  return names;
}

std::vector<std::shared_ptr<TableStore>> TableSet::All() const {
  std::vector<std::shared_ptr<TableStore>> stores;
  const MutexLock lock(mutex_);
  stores.reserve(tables_.size());
  for (const auto& [name, entry] : tables_) stores.push_back(entry.store);
  return stores;
}

absl::Status TableSet::CheckOpen() const {
  const MutexLock lock(mutex_);
  return closed_;
}

bool TableSet::Close(const absl::Status& reason) {
  const MutexLock lock(mutex_);
  if (!closed_.ok()) return false;
  closed_ = reason;
  build_ended_.NotifyAll();
  for (const auto& [name, entry] : tables_) entry.store->Close(reason);
  return true;
}

void TableSet::Clear() {
  Tables dropped;  // It is destroyed after the lock has been released.
  const MutexLock lock(mutex_);
  dropped.swap(tables_);
}

}  // namespace replayring
