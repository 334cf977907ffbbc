// Channel on gRPC's asynchronous API, which alone lets a blocked call notice a deadline or Ctrl-C.
#include <fmt/ranges.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <deque>

#include "absl/strings/str_replace.h"
#include "client/grpc/channel.h"
#include "client/grpc/link_watch.h"
#include "client/grpc/name_lookup.h"
#include "client/grpc/tls_mismatch.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/database/access.h"
#include "core/request/schema.h"
#include "wire/grpc_frame.h"
#include "wire/grpc_runtime.h"
#include "wire/tls.h"

namespace replayring {
namespace {

// A gRPC channel to one list of addresses.
struct Link {
  bool connected() const { return channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY; }

  // Older releases of gRPC connect only while a thread waits in one of their calls. After a failure, calls return at
  // once, so a new connection's handshake could lie unread until it timed out.
  void HelpToReconnect() const {
    if (channel->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_TRANSIENT_FAILURE) return;
    channel->WaitForConnected(std::chrono::system_clock::now() + Wait::kTick);
  }

  std::string target;
  std::shared_ptr<grpc::Channel> channel;
  LinkWatch watch;
};

// gRPC is given numbers, because its own resolver doesn't know the names that a cluster keeps in LDAP or NIS.
std::string TargetOf(const std::vector<SocketAddress>& addresses) {
  const bool ipv6 = std::ranges::count(addresses, AF_INET6, &SocketAddress::family) > 0;
  std::vector<std::string> parts;
  for (const SocketAddress& address : addresses) {
    HostPort part = address.ToHostPort();
    if (ipv6 && address.family() == AF_INET) part.host = "[::ffff:" + part.host + "]";
    parts.push_back(absl::StrReplaceAll(part.ToString(), {{"%", "%25"}}));
  }
  return fmt::format("{}:{}", ipv6 ? "ipv6" : "ipv4", fmt::join(parts, ","));
}

class GrpcCall final : public OutgoingCall {
 public:
  GrpcCall(std::shared_ptr<Link> link, std::string address, const std::string& token, const std::string& path,
           Wait& wait)
      : link_(std::move(link)), address_(std::move(address)) {
    Bind(wait);
    if (!token.empty()) context_.AddMetadata("authorization", "Bearer " + token);
    context_.set_initial_metadata_corked(true);  // The call's headers travel with its first message.
    stream_ = grpc::GenericStub(link_->channel).PrepareCall(&context_, path, &queue_);
    stream_->StartCall(nullptr);
  }
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  ~GrpcCall() override {
    while (!unanswered_.empty()) NoteAnswer();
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
    if (header != nullptr || unanswered_.empty()) unanswered_.push_back(0);
    unanswered_.back() += payload.size();
    link_->watch.AddUnanswered(payload.size());
    stream_->Write(EncodeFrame(header, payload), this);
    return AwaitWrite();
  }

  absl::Status WriteLast(const Header& header) override {
    stream_->WriteLast(EncodeFrame(&header, {}), {}, this);
    return AwaitWrite();
  }

  absl::Status WriteOneWay(const Header& header) override {
    stream_->Write(EncodeFrame(&header, {}), this);
    return AwaitWrite();
  }

  absl::Status Read(Header* header, Payload& payload) override {
    RR_ASSIGN_OR_RETURN(const bool received, ReadFrame());
    if (!unanswered_.empty()) NoteAnswer();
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
  void NoteAnswer() {
    link_->watch.AddUnanswered(-unanswered_.front());
    unanswered_.pop_front();
  }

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
    // gRPC also gives this code when it is short of threads or buffers for a moment.
    if (final_status_.error_code() == grpc::RESOURCE_EXHAUSTED &&
        context_.GetServerTrailingMetadata().count(kVerdictTrailer) == 0) {
      return Unavailable("it is too busy: {}", Quote(final_status_.error_message()));
    }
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
      const bool lost = !link_->connected();
      if (!lost) link_->watch.Check();
      if (absl::Status status = TickUnanswered(*wait_, began, Unanswered(address_, waiting_, lost)); !status.ok()) {
        context_.TryCancel();
        queue_.Next(&tag, &ok);
        return status;
      }
    }
  }

  const std::shared_ptr<Link> link_;
  const std::string address_;
  std::deque<int64_t> unanswered_;  // The size of each request that has had no answer yet.
  Wait* wait_ = nullptr;
  std::string waiting_;
  bool finishing_ = false;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  grpc::ByteBuffer frame_;
  grpc::Status final_status_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

bool UsesTls(const ClientOptions& options) {
  return options.tls || options.tls_ca || options.tls_cert || options.tls_server_name;
}

class GrpcChannel final : public Channel {
 public:
  GrpcChannel(const HostPort& address, std::string token, const ClientOptions& options, const TlsFiles& files)
      : address_(address.ToString()),
        token_(std::move(token)),
        tls_(UsesTls(options)),
        tls_server_name_(options.tls_server_name),
        credentials_(tls_ ? grpc::SslCredentials({files.ca, files.key, files.cert})
                          : grpc::InsecureChannelCredentials()),
        mismatch_(tls_, files),
        addresses_(address) {}

  const std::string& address() const override { return address_; }
  const std::string& token() const override { return token_; }
  bool tls() const override { return tls_; }

  absl::StatusOr<std::unique_ptr<OutgoingCall>> Start(std::string_view method, Wait& wait) override {
    const std::string path =
        method.starts_with('/') ? std::string(method) : fmt::format("/{}/{}", kServiceName, method);
    std::shared_ptr<Link> link = CurrentLink();
    if (link == nullptr || !link->connected()) {
      RR_ASSIGN_OR_RETURN(const std::vector<SocketAddress> found, addresses_.Get(wait));
      link = LinkTo(TargetOf(found));
      link->HelpToReconnect();
    }
    return std::make_unique<GrpcCall>(std::move(link), address_, token_, path, wait);
  }

  bool IsBusy() override {
    const std::shared_ptr<Link> link = CurrentLink();
    return link != nullptr && link->watch.IsBusy();
  }

 protected:
  std::string_view ExplainMismatch(std::string_view failure) const override {
    return mismatch_.Explain(failure, addresses_.Known());
  }

 private:
  std::shared_ptr<Link> CurrentLink() {
    const MutexLock lock(mutex_);
    return link_;
  }

  std::shared_ptr<Link> LinkTo(const std::string& target) {
    constexpr int kMostMsToConnect = 5'000;
    const MutexLock lock(mutex_);
    if (link_ != nullptr && link_->target == target) return link_;
    const auto link = std::make_shared<Link>();
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // gRPC would send even loopback traffic to $http_proxy.
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);     // Its own retries would keep a second reference to payloads.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A new client starts without an old one's backoff.
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
    arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kMostMsToConnect);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, LinkWatch::kPingEveryMs);
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, link->watch.keepalive_timeout_ms());
    arguments.SetInt(kPingTimeoutArgument, link->watch.keepalive_timeout_ms());
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    if (tls_server_name_) {
      arguments.SetSslTargetNameOverride(*tls_server_name_);
    } else {
      arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, address_);  // The certificate must have this name.
    }
    link->target = target;
    link->channel = grpc::CreateCustomChannel(target, credentials_, arguments);
    return link_ = link;
  }

  const std::string address_;
  const std::string token_;
  const bool tls_;
  const std::optional<std::string> tls_server_name_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  const TlsMismatch mismatch_;
  mutable HostAddresses addresses_;
  Mutex mutex_;
  std::shared_ptr<Link> link_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::shared_ptr<Channel>> Channel::Open(std::string_view address, const ClientOptions& options) {
  RR_ASSIGN_OR_RETURN(const HostPort parsed, ParseHostPort(address));
  if (parsed.port == 0) return InvalidArgument("cannot connect to port 0; use the address that the server reports");
  if (options.tls_server_name)
    RR_RETURN_IF_ERROR(Within("tls_server_name", CheckName("a host", *options.tls_server_name)));
  RR_ASSIGN_OR_RETURN(std::string token, FindToken(options.token, options.token_file));
  RR_ASSIGN_OR_RETURN(TlsFiles files, TlsFiles::Load(options.tls_cert, options.tls_key, "tls_ca", options.tls_ca));
  if (UsesTls(options) && !options.tls_ca) {
    RR_ASSIGN_OR_RETURN(files.ca, AuthoritiesOfEnvironment());
  }
  RR_RETURN_IF_ERROR(StartGrpc());
  return std::make_shared<GrpcChannel>(parsed, std::move(token), options, files);
}

}  // namespace replayring
