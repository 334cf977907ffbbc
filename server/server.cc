#include "replayring/server.h"

#include <set>

#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/database/database.h"
#include "core/os/fork.h"
#include "core/os/process_end.h"
#include "core/request/schema.h"
#include "server/grpc/grpc_endpoint.h"
#include "server/metrics/metrics_endpoint.h"
#include "server/shm/shm_endpoint.h"
#include "wire/grpc_runtime.h"

namespace replayring {

namespace {

absl::Status CheckOptions(const std::vector<Table>& tables, const ServerOptions& options) {
  RR_RETURN_IF_ERROR(CheckRange("threads", options.threads.value_or(1), 1, kMaxThreads));
  RR_RETURN_IF_ERROR(CheckRange("max_connections", options.max_connections, 1, kMaxConnections));
  if (options.tls_client_ca && !options.tls_cert) return InvalidArgument("tls_client_ca needs tls_cert and tls_key");
  std::set<std::string_view> names;
  for (const Table& table : tables) {
    RR_RETURN_IF_ERROR(table.Validate());
    if (!names.insert(table.name).second) return InvalidArgument("table {} is given twice", Quote(table.name));
  }
  return absl::OkStatus();
}

absl::Status CheckExposure(const HostPort& address, const ServerOptions& options, bool has_tokens) {
  if (address.loopback()) return absl::OkStatus();
  if (!has_tokens && !options.tls_client_ca && !options.allow_unauthenticated) {
    return InvalidArgument(
        "{} is not a loopback address, and anyone who reaches it could read, write and delete the tables; give the "
        "server a token_file or a tls_client_ca, or to listen there all the same, set allow_unauthenticated "
        "(--allow-unauthenticated)",
        address.ToString());
  }
  if (has_tokens && !options.tls_cert) LogWarning("without tls_cert, tokens and steps cross the network in the clear");
  return absl::OkStatus();
}

absl::StatusOr<std::optional<HostPort>> MetricsAddress(const ServerOptions& options, bool has_tokens) {
  if (!options.metrics_address) return std::nullopt;
  RR_ASSIGN_OR_RETURN(HostPort address, Within("the metrics' address", ParseHostPort(*options.metrics_address)));
  if (address.loopback() || has_tokens || options.allow_unauthenticated) return address;
  return InvalidArgument(
      "{} is not a loopback address, and anyone who reaches it could read the metrics; give the server a token_file, "
      "or set allow_unauthenticated (--allow-unauthenticated)",
      address.ToString());
}

absl::Status Fill(Database& database, const std::vector<Table>& tables, const ServerOptions& options) {
  Wait wait(Wait::kEndless, {.cancelled = [&] {
              const bool interrupted = options.interrupted && options.interrupted();
              return interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
            }});
  return database.Fill(
      tables, {options.checkpoint_dir, options.checkpoint_interval, options.checkpoint_keep, options.restore}, wait);
}

}  // namespace

class Server::Impl {
 public:
  static absl::StatusOr<std::shared_ptr<Impl>> Start(const std::vector<Table>& tables, const ServerOptions& options);

  Impl(const Service& service, std::unique_ptr<GrpcEndpoint> grpc, std::unique_ptr<ShmEndpoint> shm,
       std::unique_ptr<MetricsEndpoint> metrics, std::string address)
      : database_(service.database),
        address_(std::move(address)),
        metrics_address_(metrics != nullptr ? std::optional(metrics->address().ToString()) : std::nullopt),
        queue_learners_(service.queue_learners),
        grpc_(std::move(grpc)),
        shm_(std::move(shm)),
        metrics_(std::move(metrics)) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { Stop(); }

  void SaveWhenTheProcessEnds() {
    end_task_.emplace(EndTask::Stage::kSave, [this](Ending ending, Wait& wait) {
      if (ending == Ending::kPossible) return database_->Checkpoint("", wait).IgnoreError();  // A failure is logged.
      LogIfError(StopAndSave());
    });
  }

  absl::Status Shutdown() {
    if (database_->fork_guard().forked()) return absl::OkStatus();
    absl::Status status = StopAndSave();
    if (end_task_) end_task_->Cancel();
    return status;
  }

  void Stop() { LogIfError(Shutdown()); }

  const std::shared_ptr<Database>& database() const { return database_; }
  const std::string& address() const { return address_; }
  const std::optional<std::string>& metrics_address() const { return metrics_address_; }

 private:
  absl::Status StopAndSave() {
    const MutexLock lock(mutex_);
    // First, so that no call is still waiting when the endpoints join their threads, and that the last checkpoint has
    // every step that was acknowledged.
    const bool first = database_->Shutdown();
    if (first && end_task_) queue_learners_->AwaitConfirmations();
    grpc_.reset();
    shm_.reset();
    absl::Status status = first ? database_->SaveLastAndFree() : absl::OkStatus();
    metrics_.reset();
    queue_learners_.reset();
    return status;
  }

  const std::shared_ptr<Database> database_;
  const std::string address_;
  const std::optional<std::string> metrics_address_;
  Mutex mutex_;
  std::shared_ptr<QueueLearners> queue_learners_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<GrpcEndpoint> grpc_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<ShmEndpoint> shm_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<MetricsEndpoint> metrics_ ABSL_GUARDED_BY(mutex_);
  std::optional<EndTask> end_task_;  // Set if the server keeps checkpoints.
};

absl::StatusOr<std::shared_ptr<Server::Impl>> Server::Impl::Start(const std::vector<Table>& tables,
                                                                  const ServerOptions& options) {
  RR_ASSIGN_OR_RETURN(HostPort address, ParseHostPort(options.address));
  RR_RETURN_IF_ERROR(CheckOptions(tables, options));
  RR_ASSIGN_OR_RETURN(Keyring keyring, Keyring::Load(options.tokens, options.token_file));
  RR_ASSIGN_OR_RETURN(const TlsFiles tls,
                      TlsFiles::Load(options.tls_cert, options.tls_key, "tls_client_ca", options.tls_client_ca));
  RR_RETURN_IF_ERROR(CheckExposure(address, options, !keyring.empty()));
  RR_ASSIGN_OR_RETURN(const std::optional<HostPort> metrics_address, MetricsAddress(options, !keyring.empty()));
  RR_RETURN_IF_ERROR(StartGrpc());
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database,
                      Database::Create({.executor = MakeTbbExecutor(options.threads),
                                        .memory_limit = options.memory_limit,
                                        .lease_timeout = options.lease_timeout,
                                        .transit_limit = options.transit_limit,
                                        .keyring = std::move(keyring)}));
  RR_RETURN_IF_ERROR(Fill(*database, tables, options));

  Service service{database, std::make_shared<Admission>(options.max_connections)};
  const bool open_to_others = !database->keyring().empty() || options.allow_unauthenticated;
  service.own_user_only = !open_to_others;
  std::unique_ptr<MetricsEndpoint> metrics;
  if (metrics_address) {
    RR_ASSIGN_OR_RETURN(metrics, MetricsEndpoint::Start(service, *metrics_address));
    LogInfo(fmt::format("serving metrics on http://{}/metrics", metrics->address().ToString()));
  }
  if (options.tls_client_ca) service.own_user_only = false;  // Certificates let others in, but not to the metrics.
  RR_ASSIGN_OR_RETURN(std::unique_ptr<ShmEndpoint> shm, ShmEndpoint::Start(service, options));
  if (shm != nullptr) service.shm_socket = shm->path();
  RR_ASSIGN_OR_RETURN(std::unique_ptr<GrpcEndpoint> grpc, GrpcEndpoint::Start(service, address, tls));
  address.port = grpc->port();
  LogInfo(fmt::format("serving on {}{} with a memory limit of {}", address.ToString(),
                      shm != nullptr ? " and " + Quote(shm->path()) : "", FormatBytes(database->budget().limit())));
  auto impl =
      MakeSharedUnlessForked<Impl>(service, std::move(grpc), std::move(shm), std::move(metrics), address.ToString());
  if (options.checkpoint_dir) impl->SaveWhenTheProcessEnds();
  return impl;
}

absl::StatusOr<Server> Server::Start(const std::vector<Table>& tables, const ServerOptions& options) {
  RR_ASSIGN_OR_RETURN(auto impl, CatchOutOfMemory([&] { return Impl::Start(tables, options); }, Blame::kServer));
  return Server(std::move(impl));
}

Server::Server(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

const std::string& Server::address() const { return impl_->address(); }

const std::optional<std::string>& Server::metrics_address() const { return impl_->metrics_address(); }

std::shared_ptr<Database> Server::database() const { return impl_->database(); }

absl::Status Server::Shutdown() { return impl_->Shutdown(); }
void Server::Stop() { impl_->Stop(); }

}  // namespace replayring
