// The transport for a server in the client's own process: plain calls into core.
#include "absl/cleanup/cleanup.h"
#include "client/connection.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/database/database.h"
#include "core/device/copy.h"
#include "core/request/schema.h"
#include "replayring/server.h"

namespace replayring {
namespace {

// A local lease never expires, so it is also released if its writer fails to open or to close. This waits only for
// copies in progress, and needs no memory unless those are slow.
absl::Status ReleaseLocalLease(const std::shared_ptr<TableStore>& store, uint64_t writer_id) {
  if (store == nullptr) return absl::OkStatus();
  Wait until_done(Wait::kEndless);
  return CatchOutOfMemory([&] { return store->CloseLease(writer_id, until_done).status(); });
}

// Stores each call before it returns, so there is never anything to flush.
class LocalSink final : public StepSink {
 public:
  LocalSink(std::shared_ptr<Database> database, const std::shared_ptr<TableStore>& store, uint64_t writer_id,
            std::vector<int64_t> envs)
      : database_(std::move(database)),
        store_(store),
        table_(store->table()),
        writer_id_(writer_id),
        envs_(std::move(envs)) {}
  LocalSink(const LocalSink&) = delete;
  LocalSink& operator=(const LocalSink&) = delete;
  ~LocalSink() override { ReleaseLocalLease(store_.lock(), writer_id_).IgnoreError(); }

  const Table& table() const override { return table_; }
  const std::vector<int64_t>& envs() const override { return envs_; }
  std::optional<int> gpu() const override { return GpuIndex(table_); }

  absl::Status Append(const StepInput& input, Wait& wait) override {
    RR_ASSIGN_OR_RETURN(const Steps steps, input.ToSteps(database_->pool()));
    return Store(steps, wait);
  }

  absl::Status Flush(Wait& /*wait*/) override { return absl::OkStatus(); }

  absl::Status Close(Wait& /*wait*/) override { return ReleaseLocalLease(store_.lock(), writer_id_); }

 private:
  absl::Status Store(const Steps& steps, Wait& wait) {
    std::shared_ptr<TableStore> store = store_.lock();
    if (store == nullptr) {  // The database says why, or else a new table of that name will refuse the writer.
      RR_ASSIGN_OR_RETURN(store, database_->Find(table_.name));
      RR_RETURN_IF_ERROR(store->RenewLease(writer_id_).status());
    }
    return store->Append(writer_id_, /*sequence=*/0, steps, wait);
  }

  const std::shared_ptr<Database> database_;
  const std::weak_ptr<TableStore> store_;  // A writer must not keep a deleted table's memory.
  const Table table_;
  const uint64_t writer_id_;
  const std::vector<int64_t> envs_;
};

class LocalTransport final : public Transport {
 public:
  LocalTransport(std::shared_ptr<Database> database, Rights rights) : database_(std::move(database)), rights_(rights) {}

  std::string_view name() const override { return "local"; }

  absl::Status CreateTable(const Table& table, Wait& wait) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kManage));
    return database_->CreateTable(table, wait);
  }

  absl::Status DeleteTable(std::string_view table, Wait& /*wait*/) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kManage));
    return database_->DeleteTable(table);
  }

  absl::Status Clear(std::string_view table, Wait& /*wait*/) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kManage));
    RR_ASSIGN_OR_RETURN(const auto store, database_->Find(table));
    store->Clear();
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Tables(Wait& /*wait*/) override { return database_->TableNames(); }

  absl::StatusOr<TableInfo> Info(std::string_view table, Wait& /*wait*/) override {
    RR_ASSIGN_OR_RETURN(const auto store, database_->Find(table));
    return store->Info();
  }

  absl::StatusOr<std::unique_ptr<StepSink>> OpenWriter(std::string_view table, LeaseRequest request,
                                                       Wait& /*wait*/) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kWrite));
    RR_ASSIGN_OR_RETURN(const auto store, database_->Find(table));
    request.expires = false;
    RR_ASSIGN_OR_RETURN(LeaseState lease, store->OpenLease(request));
    absl::Cleanup undo = [&] { ReleaseLocalLease(store, request.writer_id).IgnoreError(); };
    auto sink = std::make_unique<LocalSink>(database_, store, request.writer_id, std::move(lease.envs));
    std::move(undo).Cancel();
    return sink;
  }

  absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Wait& wait) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kLearn));
    RR_ASSIGN_OR_RETURN(const auto store, database_->Find(query.table));
    return store->Sample(query, out, [this](int64_t bytes) { return Allocate(bytes); }, wait);
  }

  absl::Status Update(const SliceUpdate& update, Wait& wait) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kLearn));
    RR_ASSIGN_OR_RETURN(const auto store, database_->Find(update.table));
    return store->Apply(update, [this](int64_t bytes) { return Allocate(bytes); }, wait);
  }

  absl::StatusOr<int64_t> Publish(std::string_view name, const Arrays& arrays, Wait& /*wait*/) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kLearn));
    const auto allocate = [this](int64_t bytes) -> absl::StatusOr<Buffer> {
      RR_RETURN_IF_ERROR(database_->budget().CheckTransit(bytes));
      return database_->pool().AcquireExact(bytes);
    };
    RR_ASSIGN_OR_RETURN(Arrays copy, CloneArrays(arrays, allocate));
    return database_->weights().Publish(name, std::move(copy), /*request_id=*/0);
  }

  absl::StatusOr<WeightSet> Fetch(std::string_view name, int64_t newer_than, Wait& wait) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kFetch));
    RR_ASSIGN_OR_RETURN(WeightSet weights, database_->weights().Fetch(name, newer_than, wait));
    RR_ASSIGN_OR_RETURN(weights.arrays, CloneArrays(weights.arrays, database_->pool().allocator()));
    return weights;
  }

  absl::StatusOr<std::string> Checkpoint(const std::string& name, Wait& wait) override {
    RR_RETURN_IF_ERROR(rights_.Check(Action::kManage));
    return database_->Checkpoint(name, wait);
  }

 private:
  // The memory becomes the caller's, so it is checked against the budget but not charged to it.
  absl::StatusOr<Buffer> Allocate(int64_t bytes) {
    RR_RETURN_IF_ERROR(database_->budget().CheckTransit(bytes));
    return database_->pool().Acquire(bytes);
  }

  const std::shared_ptr<Database> database_;
  const Rights rights_;  // Not empty.
};

}  // namespace

absl::StatusOr<Client> internal::ConnectLocal(std::shared_ptr<Database> database, const ClientOptions& options) {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Client> {
    RR_RETURN_IF_ERROR(database->fork_guard().Check());
    RR_RETURN_IF_ERROR(database->TableNames().status());  // Fails if the server has stopped.
    Rights rights = Rights::All();                        // Whoever has the server has its memory too.
    if (options.token || options.token_file) {
      RR_ASSIGN_OR_RETURN(const std::string token, FindToken(options.token, options.token_file));
      rights = database->keyring().RightsOf(token);
      if (rights.empty()) return absl::PermissionDeniedError(rights.Check(Action::kLook).message());
    }
    return Connection::MakeClient(std::make_shared<LocalTransport>(std::move(database), rights), options);
  });
}

}  // namespace replayring
