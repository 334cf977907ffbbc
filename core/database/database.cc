#include "core/database/database.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/database/start_up.h"
#include "core/os/system_memory.h"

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
    : stopped_(Unavailable("the server has stopped")),
      lease_timeout_(options.lease_timeout),
      memory_plan_(plan),
      budget_(std::make_shared<MemoryBudget>(options.memory_limit.value_or(plan.default_limit), plan.budget,
                                             options.transit_limit)),
      keyring_(options.keyring),
      tables_(budget_, options.executor, options.registry),
      weights_(budget_),
      trimmer_(*budget_, *pool_),
      lease_clock_(ToDuration(lease_timeout_ / Leases::kTicksToExpire), [this] {
        for (const std::shared_ptr<TableStore>& store : tables_.All()) store->TickLeases();
      }) {}

absl::Status Database::Fill(std::span<const Table> configured, const CheckpointOptions& options, Wait& wait) {
  if (options.dir) {
    RR_ASSIGN_OR_RETURN(checkpointer_, Checkpointer::Open(*options.dir, options, run_id_));
  }
  return StartUp({tables_, weights_, checkpointer_.get()}, configured, options.restore, wait);
}

absl::Status Database::CreateTable(const Table& table) {
  Wait endless(Wait::kEndless);
  return CreateTable(table, endless);
}

absl::StatusOr<std::vector<std::string>> Database::TableNames() const {
  std::vector<std::string> names = tables_.Names();
  RR_RETURN_IF_ERROR(CheckServing());  // It comes last, because a server that has stopped has no names.
  return names;
}

absl::StatusOr<ServerStats> Database::Stats() const {
  ServerStats stats{.uptime = ToSeconds(Clock::now() - started_), .memory = budget_->Stats()};
  if (checkpointer_ != nullptr) stats.checkpoints = checkpointer_->Stats();
  for (const std::shared_ptr<TableStore>& store : tables_.All()) stats.tables.push_back(store->Stats());
  RR_RETURN_IF_ERROR(CheckServing());
  return stats;
}

absl::StatusOr<std::string> Database::Checkpoint(const std::string& name, Wait& wait) {
  if (!name.empty()) RR_RETURN_IF_ERROR(CheckCheckpointName(name));
  RR_RETURN_IF_ERROR(CheckServing());
  if (checkpointer_ != nullptr) return checkpointer_->Request(name, wait);
  return FailedPrecondition("the server keeps no checkpoints; start it with checkpoint_dir (--checkpoint-dir)");
}

bool Database::Shutdown() {
  if (!tables_.Close(stopped_)) return false;
  weights_.Close(stopped_);
  if (checkpointer_ != nullptr) checkpointer_->Stop();
  lease_clock_.Stop();
  trimmer_.Stop();
  return true;
}

absl::Status Database::SaveLastAndFree() {
  const absl::Cleanup free_all = [this] {
    tables_.Clear();
    weights_.Clear();
    pool_->ReleaseAll();
  };
  if (checkpointer_ == nullptr) return absl::OkStatus();
  return checkpointer_->SaveLast([this] { return Contents{tables_.All(), weights_.All()}; });
}

}  // namespace replayring
