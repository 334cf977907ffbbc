#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/base/wait.h"
#include "core/device/executor.h"
#include "core/memory/memory_budget.h"
#include "core/table/table_store.h"

namespace replayring {

// A server's tables, by name. Thread-safe.
//
// Every request looks its table up here, so tables are built and destroyed without the lock.
class TableSet {
 public:
  TableSet(std::shared_ptr<MemoryBudget> budget, std::shared_ptr<Executor> executor, Registry registry)
      : budget_(std::move(budget)), executor_(std::move(executor)), registry_(std::move(registry)) {}

  // Does nothing if an equal table exists. It waits while another call builds a table of the same name. If the table
  // doesn't fit, it also waits for the memory of deleted tables that are still in use, as they are during a save.
  absl::Status Create(const Table& table, Wait& wait);
  absl::Status Delete(std::string_view name);

  // These are the two halves of Create(), for a restore, which fills a table in between.
  absl::StatusOr<std::shared_ptr<TableStore>> Build(const Table& table) const;
  absl::Status Add(const std::shared_ptr<TableStore>& store);

  absl::StatusOr<std::shared_ptr<TableStore>> Find(std::string_view name) const;
  // Both are sorted by name, and also work after Close().
  std::vector<std::string> Names() const;
  std::vector<std::shared_ptr<TableStore>> All() const;

  // Returns OK, or the reason that Close() was given.
  absl::Status CheckOpen() const;
  // Fails all present and future requests with `reason`, but keeps the tables for a last checkpoint. Returns false if
  // the set was closed already. Neither this nor Clear() allocates.
  bool Close(const absl::Status& reason);
  void Clear();

 private:
  struct Entry {
    std::shared_ptr<TableStore> store;  // Null once the table is deleted.
    std::weak_ptr<void> memory;         // Expires after the store has been destroyed.
  };
  using Tables = std::map<std::string, Entry, std::less<>>;

  absl::StatusOr<std::shared_ptr<TableStore>> BuildWhenItFits(const Table& table, Wait& wait);
  // Returns the name of a deleted table whose memory has not been freed yet, if there is one.
  std::optional<std::string> AnyDeletedInUse();
  void ForgetFreed() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Tables::const_iterator> FindLocked(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<std::string> FirstNames(size_t most) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<MemoryBudget> budget_;
  const std::shared_ptr<Executor> executor_;
  const Registry registry_;

  mutable Mutex mutex_;
  CondVar build_ended_;
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  Tables tables_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string_view> being_built_ ABSL_GUARDED_BY(mutex_);
  std::multimap<std::string, Entry, std::less<>> deleted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
