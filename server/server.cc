#include "replayring/server.h"

#include <set>

#include "core/database.h"
#include "core/fork.h"
#include "core/log.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"
#include "server/grpc_endpoint.h"
#include "server/shm_endpoint.h"

namespace replayring {

class Server::Impl {
 public:
  Impl(std::shared_ptr<Database> database, std::unique_ptr<GrpcEndpoint> grpc, std::unique_ptr<ShmEndpoint> shm,
       std::string address)
      : database_(std::move(database)), address_(std::move(address)), grpc_(std::move(grpc)), shm_(std::move(shm)) {}
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { Stop(); }

  void Stop() {
    if (database_->fork_guard().forked()) return;
    database_->Shutdown();  // First, so that no call is still waiting when the endpoints join their threads.
    const MutexLock lock(mutex_);
    grpc_.reset();
    shm_.reset();
  }

  const std::shared_ptr<Database>& database() const { return database_; }
  const std::string& address() const { return address_; }

 private:
  const std::shared_ptr<Database> database_;
  const std::string address_;
  Mutex mutex_;
  std::unique_ptr<GrpcEndpoint> grpc_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<ShmEndpoint> shm_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<Server> Server::Start(const std::vector<Table>& tables, const ServerOptions& options) {
  RR_ASSIGN_OR_RETURN(HostPort address, ParseHostPort(options.address));
  if (!address.loopback() && !options.allow_unauthenticated) {
    return InvalidArgument(
        "{} is not a loopback address, and anyone who reaches it could read, write and delete the tables; to listen "
        "there all the same, set allow_unauthenticated (--allow-unauthenticated)",
        address.ToString());
  }
  if (options.threads && (*options.threads < 1 || *options.threads > kMaxThreads)) {
    return InvalidArgument("threads must be from 1 to {}, got {}", kMaxThreads, *options.threads);
  }
  RR_RETURN_IF_ERROR(StartGrpc());
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<Database> database,
                      Database::Create({.executor = MakeTbbExecutor(options.threads),
                                        .memory_limit = options.memory_limit,
                                        .lease_timeout = options.lease_timeout}));
  std::set<std::string_view> names;
  for (const Table& table : tables) {
    if (!names.insert(table.name).second) return InvalidArgument("table {} is given twice", Quote(table.name));
    RR_RETURN_IF_ERROR(database->CreateTable(table));
  }
  RR_ASSIGN_OR_RETURN(std::unique_ptr<ShmEndpoint> shm, ShmEndpoint::Start(database, options));
  RR_ASSIGN_OR_RETURN(std::unique_ptr<GrpcEndpoint> grpc,
                      GrpcEndpoint::Start({database, shm != nullptr ? shm->path() : ""}, address));
  address.port = grpc->port();
  LogInfo(fmt::format("serving on {}{} with a memory limit of {}", address.ToString(),
                      shm != nullptr ? " and " + Quote(shm->path()) : "", FormatBytes(database->budget().limit())));
  return Server(MakeSharedUnlessForked<Impl>(database, std::move(grpc), std::move(shm), address.ToString()));
}

Server::Server(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

const std::string& Server::address() const { return impl_->address(); }

std::shared_ptr<Database> Server::database() const { return impl_->database(); }

void Server::Stop() { impl_->Stop(); }

}  // namespace replayring
