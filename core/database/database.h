// Everything that one server run holds. Each transport is a thin shell around it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/checkpoint/checkpointer.h"
#include "core/checkpoint/restore.h"
#include "core/database/access.h"
#include "core/database/weight_store.h"
#include "core/device/executor.h"
#include "core/memory/buffer_pool.h"
#include "core/memory/memory_budget.h"
#include "core/os/fork.h"
#include "core/table/table_store.h"

namespace replayring {

struct DatabaseOptions {
  std::shared_ptr<Executor> executor;
  std::optional<int64_t> memory_limit = {};
  double lease_timeout = 30;
  std::optional<int64_t> transit_limit = {};
  Keyring keyring = {};
  Registry registry = Registry::BuiltIn();
};

// Thread-safe.
class Database {
 public:
  static absl::StatusOr<std::shared_ptr<Database>> Create(const DatabaseOptions& options);

  Database(const DatabaseOptions& options, const MemoryPlan& plan);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  // Tells this run of the server from every other.
  uint64_t run_id() const { return run_id_; }
  const ForkGuard& fork_guard() const { return fork_guard_; }
  double lease_timeout() const { return lease_timeout_; }
  const MemoryPlan& memory_plan() const { return memory_plan_; }
  MemoryBudget& budget() { return *budget_; }
  BufferPool& pool() { return *pool_; }
  WeightStore& weights() { return weights_; }

  const Keyring& keyring() const { return keyring_; }

  // Call it first, if at all. Restores the checkpoint that the options lead to, with the tables in `configured` as
  // they are given there, and creates those that it lacks. If they name a folder, it saves there from then on.
  absl::Status Fill(std::span<const Table> configured, const CheckpointOptions& options, Wait& wait);
  // Returns the path of a checkpoint that has all that was stored before the call. The name may be empty.
  absl::StatusOr<std::string> Checkpoint(const std::string& name, Wait& wait);

  // Unavailable after Shutdown().
  absl::Status CheckServing() const;
  absl::Status CreateTable(const Table& table);
  absl::Status DeleteTable(std::string_view name);
  absl::StatusOr<std::shared_ptr<TableStore>> Find(std::string_view name) const;
  absl::StatusOr<std::vector<std::string>> TableNames() const;
  absl::StatusOr<ServerStats> Stats() const;

  // Makes all present and future requests Unavailable, and hands over the tables and weights. The first call gets them.
  std::optional<Contents> Shutdown();
  // Writes those as the last checkpoint, if it keeps any.
  absl::Status SaveLast(const Contents& contents);

 private:
  using Tables = std::map<std::string, std::shared_ptr<TableStore>, std::less<>>;

  std::vector<std::string> NamesLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Tables::const_iterator> FindLocked(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Adopt(const Contents& contents);
  absl::Status StartSaving(const Restored& restored, Contents::Revision revision, Wait& wait);
  absl::StatusOr<Contents> CurrentContents() const;
  void ExpireLeases();

  const uint64_t run_id_ = RandomId();
  const Clock::time_point started_ = Clock::now();
  const ForkGuard fork_guard_;
  const double lease_timeout_;
  const std::shared_ptr<Executor> executor_;
  const Registry registry_;
  const MemoryPlan memory_plan_;
  const std::shared_ptr<MemoryBudget> budget_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Create(memory_plan_.idle_buffers);
  const Keyring keyring_;
  WeightStore weights_;
  std::unique_ptr<Checkpointer> checkpointer_;

  mutable Mutex mutex_;
  CondVar closing_;
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  Tables tables_ ABSL_GUARDED_BY(mutex_);
  std::thread lease_clock_;
};

}  // namespace replayring
