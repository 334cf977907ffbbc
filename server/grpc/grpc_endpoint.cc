#include "server/grpc/grpc_endpoint.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <functional>

#include "core/base/log.h"
#include "core/base/status.h"
#include "replayring/v1/replay.grpc.pb.h"
#include "server/acceptor.h"
#include "server/grpc/call_dispatcher.h"
#include "server/local_user.h"
#include "wire/grpc_runtime.h"

namespace replayring {
namespace {

constexpr int kSpareSockets = 256;  // So that a server that is full can still say so.

constexpr int64_t kBytesForRefusals = 16 << 20;

// gRPC's reflection service has no way to ask for a token.
class NoReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    std::erase_if(*plugins, [](const auto& plugin) { return plugin->name() == "proto_server_reflection"; });
  }
};

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const TlsFiles& tls) {
  if (tls.cert.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(tls.ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.ca;
  options.pem_key_cert_pairs = {{tls.key, tls.cert}};
  return grpc::SslServerCredentials(options);
}

// Keeps what gRPC holds, before a method has seen it, to about `bytes`. At its quota, gRPC drops connections, which
// clients then make again. A stream may by default send 16 MiB ahead, so that a few busy writers would reach a small
// quota. There, streams get a small fixed window.
void LimitBuffers(grpc::ServerBuilder& builder, int64_t bytes) {
  constexpr int64_t kMiB = 1 << 20;
  constexpr int64_t kAmpleBytes = 512 * kMiB;
  constexpr int64_t kStreamsToFit = 512;
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(bytes + bytes / 2));  // It also counts reserves that it never touches.
  // The lower bound leaves room for the largest header.
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::clamp(bytes, 66 * kMiB, 256 * kMiB)));
  if (bytes >= kAmpleBytes) return;
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  for (const char* argument : {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE}) {
    builder.AddChannelArgument(argument, static_cast<int>(bytes / kStreamsToFit));
  }
}

// A gRPC server for connections that have been accepted elsewhere.
class ConnectionServer {
 public:
  ConnectionServer(const Service& service, const TlsFiles& tls, const absl::Status& refusal) {
    [[maybe_unused]] static const bool kPluginsAdded = [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
      return true;
    }();
    grpc::ServerBuilder builder;
    entrance_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, CredentialsFor(tls));
    dispatcher_ = std::make_unique<CallDispatcher>(service, refusal, builder);
    if (service.database->keyring().empty() && refusal.ok()) {
      // Reflection lists only registered services. This one is for a host that nobody has, so it takes no calls.
      builder.RegisterService("reflection.invalid", &listed_);
    } else {
      builder.SetOption(std::make_unique<NoReflection>());
    }
    LimitBuffers(builder, refusal.ok() ? service.database->memory_plan().network : kBytesForRefusals);
    // Sockets without a call. Older releases of gRPC ignore it.
    builder.AddChannelArgument("grpc.max_allowed_incoming_connections",
                               static_cast<int>(refusal.ok() ? service.admission->most() : 0) + kSpareSockets);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(kPingTimeoutArgument, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Never drop a client for its keepalives.
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return;
    server_->GetHealthCheckService()->SetServingStatus(std::string(kServiceName), true);
    dispatcher_->Start();
  }

  ConnectionServer(const ConnectionServer&) = delete;
  ConnectionServer& operator=(const ConnectionServer&) = delete;
  ~ConnectionServer() {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
    dispatcher_->Stop();
  }

  absl::Status started() const { return server_ != nullptr ? absl::OkStatus() : Unavailable("gRPC did not start"); }

  absl::Status Serve(int listener, int connection) {
    RR_RETURN_IF_ERROR(started());
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
    parameters.listener_fd = listener;
    parameters.fd = connection;
    entrance_->HandleNewConnection(&parameters);
    return absl::OkStatus();
  }

 private:
  v1::ReplayService::Service listed_;
  std::unique_ptr<CallDispatcher> dispatcher_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance_;
  std::unique_ptr<grpc::Server> server_;
};

// Other users' connections go to a second gRPC server, which only tells them why they are refused.
class Endpoint final : public GrpcEndpoint {
 public:
  Endpoint(const Service& service, TlsFiles tls)
      : service_(service), tls_(std::move(tls)), server_(service, tls_, absl::OkStatus()) {}

  absl::Status Accept(std::unique_ptr<Listener> listener) {
    RR_RETURN_IF_ERROR(server_.started());
    port_ = listener->port();
    acceptor_.emplace(std::move(listener), std::bind_front(&Endpoint::Serve, this));
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  absl::Status Serve(int listener, int connection) {
    absl::Status user = service_.own_user_only ? CheckOwnUser(connection) : absl::OkStatus();
    if (user.ok()) return server_.Serve(listener, connection);
    if (!absl::IsPermissionDenied(user)) return user;
    if (!refuser_) {
      LogWarning("refused a connection that may be from another user of this host; tokens would let such clients in");
      refuser_.emplace(service_, tls_, user);
    }
    return refuser_->Serve(listener, connection);
  }

  const Service service_;
  const TlsFiles tls_;
  ConnectionServer server_;
  std::optional<ConnectionServer> refuser_;
  int port_ = 0;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcEndpoint>> GrpcEndpoint::Start(const Service& service, const HostPort& address,
                                                                  const TlsFiles& tls) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<Listener> listener, Listener::Open(address));
  auto endpoint = std::make_unique<Endpoint>(service, tls);
  RR_RETURN_IF_ERROR(endpoint->Accept(std::move(listener)));
  return endpoint;
}

}  // namespace replayring
