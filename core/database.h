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
#include "core/buffer_pool.h"
#include "core/fork.h"
#include "core/kernels/executor.h"
#include "core/memory_budget.h"
#include "core/mutex.h"
#include "core/table_store.h"
#include "core/weight_store.h"

namespace replayring {

struct DatabaseOptions {
  std::shared_ptr<Executor> executor;
  std::optional<int64_t> memory_limit = {};
  double lease_timeout = 30;
};

// Thread-safe.
class Database {
 public:
  static absl::StatusOr<std::shared_ptr<Database>> Create(const DatabaseOptions& options);

  Database(const DatabaseOptions& options, int64_t system_memory);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  // Tells this run of the server from every other.
  uint64_t run_id() const { return run_id_; }
  const ForkGuard& fork_guard() const { return fork_guard_; }
  double lease_timeout() const { return lease_timeout_; }
  MemoryBudget& budget() { return *budget_; }
  BufferPool& pool() { return *pool_; }
  WeightStore& weights() { return weights_; }

  // Unavailable after Shutdown().
  absl::Status CheckServing() const;
  absl::Status CreateTable(const Table& table);
  absl::Status DeleteTable(std::string_view name);
  absl::StatusOr<std::shared_ptr<TableStore>> Find(std::string_view name) const;
  absl::StatusOr<std::vector<std::string>> TableNames() const;

  // Drops the tables and weights, and makes all present and future requests Unavailable.
  void Shutdown();

 private:
  using Tables = std::map<std::string, std::shared_ptr<TableStore>, std::less<>>;

  std::vector<std::string> NamesLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Tables::const_iterator> FindLocked(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExpireLeases();

  const uint64_t run_id_ = RandomId();
  const ForkGuard fork_guard_;
  const double lease_timeout_;
  const std::shared_ptr<Executor> executor_;
  const std::shared_ptr<MemoryBudget> budget_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Create();
  WeightStore weights_;

  mutable Mutex mutex_;
  CondVar closing_;
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  Tables tables_ ABSL_GUARDED_BY(mutex_);
  std::thread lease_clock_;
};

}  // namespace replayring
