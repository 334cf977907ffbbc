// Everything that one server run holds. Each transport is a thin shell around it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/random.h"
#include "core/base/ticker.h"
#include "core/checkpoint/checkpointer.h"
#include "core/database/access.h"
#include "core/database/table_set.h"
#include "core/database/weight_store.h"
#include "core/device/executor.h"
#include "core/memory/buffer_pool.h"
#include "core/memory/memory_budget.h"
#include "core/memory/memory_trimmer.h"
#include "core/os/fork.h"

namespace replayring {

struct DatabaseOptions {
  std::shared_ptr<Executor> executor;
  std::optional<int64_t> memory_limit = {};
  double lease_timeout = 30;
  std::optional<int64_t> transit_limit = {};
  Keyring keyring = {};
  Registry registry = Registry::BuiltIn();
};

// Owns a server's parts, and starts and stops them in order. Thread-safe.
class Database {
 public:
  static absl::StatusOr<std::shared_ptr<Database>> Create(const DatabaseOptions& options);

  Database(const DatabaseOptions& options, const MemoryPlan& plan);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database() { Shutdown(); }

  // Tells this run of the server from every other.
  uint64_t run_id() const { return run_id_; }
  const ForkGuard& fork_guard() const { return fork_guard_; }
  double lease_timeout() const { return lease_timeout_; }
  const MemoryPlan& memory_plan() const { return memory_plan_; }
  MemoryBudget& budget() { return *budget_; }
  BufferPool& pool() { return *pool_; }
  WeightStore& weights() { return weights_; }

  const Keyring& keyring() const { return keyring_; }

  // Opens the checkpoint folder, if the options name one, and runs StartUp(). It may only be the first call.
  absl::Status Fill(std::span<const Table> configured, const CheckpointOptions& options, Wait& wait);
  // Returns the path of a checkpoint that has all that was stored before the call. The name may be empty.
  absl::StatusOr<std::string> Checkpoint(const std::string& name, Wait& wait);

  // Returns Unavailable after Shutdown().
  absl::Status CheckServing() const { return tables_.CheckOpen(); }
  absl::Status CreateTable(const Table& table, Wait& wait) { return tables_.Create(table, wait); }
  // Does the same without a deadline.
  absl::Status CreateTable(const Table& table);
  absl::Status DeleteTable(std::string_view name) { return tables_.Delete(name); }
  absl::StatusOr<std::shared_ptr<TableStore>> Find(std::string_view name) const { return tables_.Find(name); }
  absl::StatusOr<std::vector<std::string>> TableNames() const;
  absl::StatusOr<ServerStats> Stats() const;

  // Makes all present and future requests Unavailable, and stops the threads. Only the first call returns true.
  bool Shutdown();
  // Writes the last checkpoint, if the server keeps any, and frees the tables and weights. Call it once, after
  // Shutdown(). Neither of the two throws.
  absl::Status SaveLastAndFree();

 private:
  const uint64_t run_id_ = RandomId();
  const Clock::time_point started_ = Clock::now();
  const ForkGuard fork_guard_;
  const absl::Status stopped_;  // It is made in advance, so that stopping needs no memory.
  const double lease_timeout_;
  const MemoryPlan memory_plan_;
  const std::shared_ptr<MemoryBudget> budget_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Create(memory_plan_.idle_buffers);
  const Keyring keyring_;
  TableSet tables_;
  WeightStore weights_;
  std::unique_ptr<Checkpointer> checkpointer_;
  MemoryTrimmer trimmer_;
  Ticker lease_clock_;
};

}  // namespace replayring
