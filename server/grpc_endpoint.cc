#include "server/grpc_endpoint.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include <deque>
#include <new>

#include "core/status.h"
#include "proto/grpc_frame.h"

namespace replayring {
namespace {

constexpr int kMaxMessageBytes = 256 << 20;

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
        const absl::Status status = self->Serve(method, call);
        return grpc::Status(static_cast<grpc::StatusCode>(status.code()), Message(status));
      };
      AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING,
                                                     new Handler(serve, this)));
    }
  }

 private:
  absl::Status Serve(const Method& method, IncomingCall& call) {
    try {
      return method.serve(service_, call);
    } catch (const std::bad_alloc&) {
      return ResourceExhausted("the server ran out of memory");
    }
  }

  const replayring::Service service_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

class Endpoint final : public GrpcEndpoint {
 public:
  Endpoint(Service service, const HostPort& address) : service_(std::move(service)) {
    [[maybe_unused]] static const bool kPluginsAdded = [] {
      grpc::EnableDefaultHealthCheckService(true);
      grpc::reflection::InitProtoReflectionServerBuilderPlugin();
      return true;
    }();
    grpc::ServerBuilder builder;
    builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port_);
    builder.RegisterService(&service_);
    builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers would silently share a port.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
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

absl::StatusOr<std::unique_ptr<GrpcEndpoint>> GrpcEndpoint::Start(Service service, const HostPort& address) {
  auto endpoint = std::make_unique<Endpoint>(std::move(service), address);
  if (endpoint->port() == 0) {
    return FailedPrecondition("cannot listen on {}: the port is in use or privileged, or the host is not this machine",
                              address.ToString());
  }
  return endpoint;
}

}  // namespace replayring
