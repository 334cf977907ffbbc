#include "server/grpc/grpc_endpoint.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <deque>
#include <functional>

#include "absl/strings/match.h"
#include "core/base/log.h"
#include "core/base/status.h"
#include "server/acceptor.h"
#include "server/local_user.h"
#include "wire/grpc_frame.h"
#include "wire/grpc_runtime.h"

namespace replayring {
namespace {

constexpr int kSpareSockets = 256;  // So that a server that is full can still say so.

constexpr int64_t kBytesForRefusals = 16 << 20;

using RawStream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

class GrpcIncomingCall final : public IncomingCall {
 public:
  GrpcIncomingCall(grpc::ServerContext& context, RawStream& stream) : context_(context), stream_(stream) {}

  absl::Status Write(const Header* header, const Payload& payload) override {
    return stream_.Write(EncodeFrame(header, payload)) ? absl::OkStatus() : absl::CancelledError();
  }

  absl::Status Read(Header* header, Payload& payload) override {
    grpc::ByteBuffer frame;
    if (stream_.Read(&frame)) return DecodeFrame(frame, header, payload);
    return cancelled() ? absl::CancelledError() : absl::OutOfRangeError("");
  }

  bool cancelled() const override { return context_.IsCancelled(); }

  std::string_view token() const override {
    constexpr absl::string_view kScheme = "Bearer ";
    const auto found = context_.client_metadata().find("authorization");
    if (found == context_.client_metadata().end()) return {};
    const std::string_view value(found->second.data(), found->second.size());
    return absl::StartsWithIgnoreCase({value.data(), value.size()}, kScheme) ? value.substr(kScheme.size()) : "";
  }

 private:
  grpc::ServerContext& context_;
  RawStream& stream_;
};

// Registers the methods the way that generated code does, but with raw buffers for messages. On the wire every kind
// of method is a bidirectional stream, so one kind of handler serves them all. Each call has a thread to block on.
class RawService final : public grpc::Service {
 public:
  // Every call fails with `refusal`, unless that is OK.
  RawService(replayring::Service service, absl::Status refusal)
      : service_(std::move(service)), refusal_(std::move(refusal)) {
    using Handler = grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const Method& method : ServiceMethods()) {
      const std::string& path = paths_.emplace_back(fmt::format("/{}/{}", kServiceName, method.name));
      const auto serve = [method](RawService* self, grpc::ServerContext* context, RawStream* stream) {
        GrpcIncomingCall call(*context, *stream);
        const absl::Status status = self->refusal_.ok() ? ServeCall(self->service_, method, call) : self->refusal_;
        if (!status.ok()) context->AddTrailingMetadata(kVerdictTrailer, "1");
        return grpc::Status(static_cast<grpc::StatusCode>(status.code()), Message(status));
      };
      AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING,
                                                     new Handler(serve, this)));
    }
  }

 private:
  const replayring::Service service_;
  const absl::Status refusal_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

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
  ConnectionServer(const Service& service, const TlsFiles& tls, const absl::Status& refusal)
      : service_(service, refusal) {
    [[maybe_unused]] static const bool kPluginsAdded = [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
      return true;
    }();
    grpc::ServerBuilder builder;
    entrance_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, CredentialsFor(tls));
    builder.RegisterService(&service_);
    if (!service.database->keyring().empty() || !refusal.ok()) builder.SetOption(std::make_unique<NoReflection>());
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
    if (server_ != nullptr) server_->GetHealthCheckService()->SetServingStatus(std::string(kServiceName), true);
  }

  ConnectionServer(const ConnectionServer&) = delete;
  ConnectionServer& operator=(const ConnectionServer&) = delete;
  ~ConnectionServer() {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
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
  RawService service_;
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
