// Channel on gRPC's asynchronous API, which alone lets a blocked call notice a deadline or Ctrl-C.
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "client/remote/channel.h"
#include "client/remote/tls_mismatch.h"
#include "core/access.h"
#include "core/schema.h"
#include "core/status.h"
#include "proto/grpc_frame.h"
#include "proto/grpc_runtime.h"
#include "proto/tls.h"

namespace replayring {
namespace {

class GrpcCall final : public OutgoingCall {
 public:
  GrpcCall(std::shared_ptr<grpc::Channel> channel, std::string address, const std::string& token,
           const std::string& path, Wait& wait)
      : channel_(std::move(channel)), address_(std::move(address)) {
    Bind(wait);
    if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
    context_.set_initial_metadata_corked(true);  // The call's headers travel with its first message.
    stream_ = grpc::GenericStub(channel_).PrepareCall(&context_, path, &queue_);
    stream_->StartCall(nullptr);
  }
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  ~GrpcCall() override {
    if (!finishing_) {
      context_.TryCancel();
      stream_->Finish(&final_status_, this);
    }
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  void Bind(Wait& wait) override {
    wait_ = &wait;
    waiting_.clear();
  }

  void NoteWaiting(const std::string& reason) override { waiting_ = reason; }

  absl::Status Write(const Header* header, const Payload& payload) override {
    stream_->Write(EncodeFrame(header, payload), this);
    return AwaitWrite();
  }

  absl::Status WriteLast(const Header& header) override {
    stream_->WriteLast(EncodeFrame(&header, {}), {}, this);
    return AwaitWrite();
  }

  absl::Status Read(Header* header, Payload& payload) override {
    RR_ASSIGN_OR_RETURN(const bool received, ReadFrame());
    if (received) return DecodeFrame(frame_, header, payload);
    RR_RETURN_IF_ERROR(AwaitStatus());
    return Unavailable("the server ended the call without an answer");
  }

  absl::Status Finish() override {
    for (bool received = true; received;) {
      RR_ASSIGN_OR_RETURN(received, ReadFrame());
    }
    return AwaitStatus();
  }

 private:
  absl::StatusOr<bool> ReadFrame() {
    stream_->Read(&frame_, this);
    return Await();
  }

  absl::Status AwaitWrite() {
    RR_ASSIGN_OR_RETURN(const bool sent, Await());
    if (sent) return absl::OkStatus();
    RR_RETURN_IF_ERROR(Finish());
    return Unavailable("the server ended the call early");
  }

  absl::Status AwaitStatus() {
    finishing_ = true;
    stream_->Finish(&final_status_, this);
    RR_RETURN_IF_ERROR(Await().status());
    return ServerError(final_status_.error_code(), final_status_.error_message(), address_);
  }

  // Waits for the one operation in progress, and returns whether it succeeded.
  absl::StatusOr<bool> Await() {
    const Clock::time_point began = Clock::now();
    for (;;) {
      void* tag = nullptr;
      bool ok = false;
      const gpr_timespec tick = gpr_time_from_millis(Wait::kTick.count(), GPR_TIMESPAN);
      const bool done = queue_.AsyncNext(&tag, &ok, gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), tick)) ==
                        grpc::CompletionQueue::GOT_EVENT;
      if (done) return ok;
      const bool lost = channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY;
      if (absl::Status status = TickUnanswered(*wait_, began, Unanswered(address_, waiting_, lost)); !status.ok()) {
        context_.TryCancel();
        queue_.Next(&tag, &ok);
        return status;
      }
    }
  }

  const std::shared_ptr<grpc::Channel> channel_;
  const std::string address_;
  Wait* wait_ = nullptr;
  std::string waiting_;
  bool finishing_ = false;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  grpc::ByteBuffer frame_;
  grpc::Status final_status_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(const HostPort& address, std::string token, const ClientOptions& options, const TlsFiles& files)
      : address_(address.ToString()),
        token_(std::move(token)),
        tls_(options.tls || options.tls_ca || options.tls_cert || options.tls_server_name),
        mismatch_(address, tls_, files) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // gRPC would send even loopback traffic to $http_proxy.
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);     // Its own retries would keep a second reference to payloads.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A new client starts without an old one's backoff.
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);  // A restarted server may have moved.
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kClientKeepaliveTimeoutMs);  // What one attempt may take.
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kClientKeepaliveMs);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kClientKeepaliveTimeoutMs);
    arguments.SetInt(kPingTimeoutArgument, kClientKeepaliveTimeoutMs);
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    if (options.tls_server_name) arguments.SetSslTargetNameOverride(*options.tls_server_name);
    const auto credentials =
        tls_ ? grpc::SslCredentials({files.ca, files.key, files.cert}) : grpc::InsecureChannelCredentials();
    channel_ = grpc::CreateCustomChannel("dns:///" + address_, credentials, arguments);
  }

  const std::string& address() const override { return address_; }
  const std::string& token() const override { return token_; }
  bool tls() const override { return tls_; }

  std::unique_ptr<OutgoingCall> Start(std::string_view method, Wait& wait) override {
    const std::string path =
        method.starts_with('/') ? std::string(method) : fmt::format("/{}/{}", kServiceName, method);
    return std::make_unique<GrpcCall>(channel_, address_, token_, path, wait);
  }

 protected:
  std::string_view ExplainMismatch(std::string_view failure) const override { return mismatch_.Explain(failure); }

 private:
  const std::string address_;
  const std::string token_;
  const bool tls_;
  const TlsMismatch mismatch_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Channel>> Channel::Open(std::string_view address, const ClientOptions& options) {
  RR_ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(address));
  if (parsed.port == 0) return InvalidArgument("cannot connect to port 0; use the address that the server reports");
  if (options.tls_server_name)
    RR_RETURN_IF_ERROR(Within("tls_server_name", CheckName("a host", *options.tls_server_name)));
  RR_ASSIGN_OR_RETURN(std::string token, FindToken(options.token, options.token_file));
  RR_ASSIGN_OR_RETURN(const TlsFiles files,
                      TlsFiles::Load(options.tls_cert, options.tls_key, "tls_ca", options.tls_ca));
  RR_RETURN_IF_ERROR(StartGrpc());
  return std::make_shared<GrpcChannel>(parsed, std::move(token), options, files);
}

}  // namespace replayring
