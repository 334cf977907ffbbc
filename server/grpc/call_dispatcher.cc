#include "server/grpc/call_dispatcher.h"

#include <algorithm>
#include <thread>

#include "absl/strings/match.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "wire/grpc_frame.h"
#include "wire/grpc_runtime.h"

namespace replayring {
namespace {

void ShutDownAndDrain(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
  }
}

// Its queue has two kinds of event: the end of the one operation in progress, and the end of the call.
class GrpcIncomingCall final : public IncomingCall {
 public:
  GrpcIncomingCall() = default;
  GrpcIncomingCall(const GrpcIncomingCall&) = delete;
  GrpcIncomingCall& operator=(const GrpcIncomingCall&) = delete;
  ~GrpcIncomingCall() override {
    if (open_) context_.TryCancel();
    ShutDownAndDrain(queue_);
  }

  // Waits for a client's call. Returns false if the server has been shut down.
  bool Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& new_calls) {
    context_.AsyncNotifyWhenDone(&ended_);
    service.RequestCall(&context_, &stream_, &queue_, &new_calls, this);
    void* tag = nullptr;
    return new_calls.Next(&tag, &open_) && open_;
  }

  const std::string& path() const { return context_.method(); }

  absl::Status Write(const Header* header, const Payload& payload) override {
    stream_.Write(EncodeFrame(header, payload), this);
    return Await() ? absl::OkStatus() : absl::CancelledError();
  }

  absl::Status Read(Header* header, Payload& payload) override {
    grpc::ByteBuffer frame;
    stream_.Read(&frame, this);
    if (Await()) return DecodeFrame(frame, header, payload);
    return cancelled() ? absl::CancelledError() : absl::OutOfRangeError("");
  }

  // `verdict` says that an error is the service's own, so that the client doesn't simply try again.
  void Finish(const absl::Status& status, bool verdict) {
    if (verdict && !status.ok()) context_.AddTrailingMetadata(kVerdictTrailer, "1");
    stream_.Finish({static_cast<grpc::StatusCode>(status.code()), Message(status)}, this);
    Await();
    open_ = false;
  }

  bool cancelled() const override {
    void* tag = nullptr;
    bool ok = false;
    ended_ = ended_ || queue_.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC)) == grpc::CompletionQueue::GOT_EVENT;
    return ended_;
  }

  std::string_view token() const override {
    constexpr absl::string_view kScheme = "Bearer ";
    const auto found = context_.client_metadata().find("authorization");
    if (found == context_.client_metadata().end()) return {};
    const std::string_view value(found->second.data(), found->second.size());
    return absl::StartsWithIgnoreCase({value.data(), value.size()}, kScheme) ? value.substr(kScheme.size()) : "";
  }

 private:
  // Returns whether the operation in progress succeeded.
  bool Await() {
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok) && tag == &ended_) ended_ = true;
    return ok;
  }

  mutable grpc::CompletionQueue queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  bool open_ = false;  // From Accept() until Finish().
  mutable bool ended_ = false;
};

}  // namespace

CallDispatcher::CallDispatcher(Service service, absl::Status refusal, grpc::ServerBuilder& builder)
    : service_(std::move(service)), refusal_(std::move(refusal)), new_calls_(builder.AddCompletionQueue()) {
  builder.RegisterAsyncGenericService(&generic_);
}

CallDispatcher::~CallDispatcher() { ShutDownAndDrain(*new_calls_); }

void CallDispatcher::Start() {
  threads_.Start([this] { AcceptAndServe(); });
}

void CallDispatcher::Stop() { threads_.AwaitAll(); }

// One thread at a time waits for a call. It serves that call itself, once another thread has taken over the waiting.
void CallDispatcher::AcceptAndServe() noexcept {
  for (bool done = false; !done;) {
    const absl::Status shortage = CatchOutOfMemory([&] {
      GrpcIncomingCall call;
      done = !call.Accept(generic_, *new_calls_);
      if (done) return;
      done = CatchOutOfMemory([this] { Start(); }).ok();
      call.Finish(done ? Serve(call.path(), call) : ResourceExhausted("it cannot start another thread"), done);
    });
    // After a shortage the call is cancelled, and its client tries again.
    if (!shortage.ok() && !done) std::this_thread::sleep_for(Wait::kTick);
  }
}

absl::Status CallDispatcher::Serve(std::string_view path, IncomingCall& call) const {
  const std::string prefix = fmt::format("/{}/", kServiceName);
  const std::string_view name = path.starts_with(prefix) ? path.substr(prefix.size()) : "";
  const auto method = std::ranges::find(ServiceMethods(), name, &Method::name);
  if (method == ServiceMethods().end()) return absl::UnimplementedError("the server has no such method");
  return refusal_.ok() ? ServeCall(service_, *method, call) : refusal_;
}

}  // namespace replayring
