#include "server/grpc_endpoint.h"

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

#include "absl/strings/match.h"
#include "core/status.h"
#include "proto/grpc_frame.h"

namespace replayring {
namespace {

constexpr int kMaxMessageBytes = 256 << 20;
constexpr int kSpareSockets = 256;  // So that a server that is full can still say so.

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
  explicit RawService(replayring::Service service) : service_(std::move(service)) {
    using Handler = grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const Method& method : ServiceMethods()) {
      const std::string& path = paths_.emplace_back(fmt::format("/{}/{}", kServiceName, method.name));
      const auto serve = [method](RawService* self, grpc::ServerContext* context, RawStream* stream) {
        GrpcIncomingCall call(*context, *stream);
        const absl::Status status = ServeCall(self->service_, method, call);
        return grpc::Status(static_cast<grpc::StatusCode>(status.code()), Message(status));
      };
      AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING,
                                                     new Handler(serve, this)));
    }
  }

 private:
  const replayring::Service service_;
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

class Endpoint final : public GrpcEndpoint {
 public:
  Endpoint(const Service& service, const HostPort& address, const TlsFiles& tls) : service_(service) {
    [[maybe_unused]] static const bool kPluginsAdded = [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
      return true;
    }();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.ToString(), CredentialsFor(tls), &port_);
    builder.RegisterService(&service_);
    if (!service.database->keyring().empty()) builder.SetOption(std::make_unique<NoReflection>());
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    // For what gRPC holds before a method has seen it.
    builder.SetResourceQuota(
        grpc::ResourceQuota().Resize(service.database->budget().most_in_transit() + 4 * int64_t{kMaxMessageBytes}));
    // Sockets without a call. Older releases of gRPC ignore it.
    builder.AddChannelArgument("grpc.max_allowed_incoming_connections",
                               static_cast<int>(service.admission->most()) + kSpareSockets);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers would silently share a port.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(kPingTimeoutArgument, kKeepaliveTimeoutMs);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);  // Never drop a client for its keepalives.
    server_ = builder.BuildAndStart();
    if (server_ != nullptr) server_->GetHealthCheckService()->SetServingStatus(std::string(kServiceName), true);
  }

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() override {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
  }

  int port() const override { return server_ != nullptr ? port_ : 0; }

 private:
  RawService service_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcEndpoint>> GrpcEndpoint::Start(const Service& service, const HostPort& address,
                                                                  const TlsFiles& tls) {
  auto endpoint = std::make_unique<Endpoint>(service, address, tls);
  if (endpoint->port() == 0) {
    return FailedPrecondition(
        "cannot listen on {}: the port is in use or privileged, or the host is not this machine{}", address.ToString(),
        tls.cert.empty() ? "" : ", or OpenSSL finds the key of tls_cert too weak");
  }
  return endpoint;
}

}  // namespace replayring
