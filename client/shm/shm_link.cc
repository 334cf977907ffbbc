#include "client/shm/shm_link.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/cuda/gpu.h"
#include "wire/codec.h"
#include "wire/grpc_runtime.h"

namespace replayring {

ShmLink::ShmLink(FileDescriptor socket, const Channel& channel)
    : address_(channel.address()), token_(channel.token()), socket_(std::move(socket), [this] { return OnTick(); }) {}

absl::StatusOr<std::unique_ptr<ShmLink>> ShmLink::Open(const v1::GetServerResponse& server, const Channel& channel,
                                                       Wait& wait) {
  RR_ASSIGN_OR_RETURN(FileDescriptor socket, ConnectUnix(server.shm_socket()));
  std::unique_ptr<ShmLink> link(new ShmLink(std::move(socket), channel));
  link->Bind(wait);
  v1::ShmHello hello;
  RR_RETURN_IF_ERROR(link->socket_.Read(hello));
  if (hello.run_id() != server.run_id()) return NotFound("{} is another server's here", Quote(server.shm_socket()));
  if (hello.refusal().empty()) return link;
  return ServerError(static_cast<int>(absl::StatusCode::kResourceExhausted), hello.refusal(), channel.address());
}

void ShmLink::Bind(Wait& wait) {
  wait_ = &wait;
  last_heard_ = Clock::now();
  waiting_.clear();
}

absl::Status ShmLink::OnTick() {
  // A server that is alive sends a notice for each keepalive.
  const bool lost = Clock::now() - last_heard_ > std::chrono::milliseconds(3 * kKeepaliveMs);
  return TickUnanswered(*wait_, last_heard_, Unanswered(address_, waiting_, lost));
}

absl::StatusOr<BatchData> ShmLink::Sample(const Query& query, const v1::Hold* hold, BufferPool& pool, Wait& wait) {
  Bind(wait);
  lacks_gpu_ = false;
  request_.Clear();
  EncodeQuery(query, *request_.mutable_query());
  if (hold != nullptr) *request_.mutable_hold() = *hold;
  for (const std::string& uuid : gpus_) request_.add_gpus(uuid);
  request_.mutable_query()->set_timeout_seconds(wait.remaining_seconds());
  WholePayload payload;
  GpuPayload on_gpu;
  absl::Status status = Exchange([&]() -> absl::Status {
    RR_ASSIGN_OR_RETURN(payload, slots_.Take(response_, socket_.TakeAttached(), pool));
    if (!response_.has_gpu_slot()) return absl::OkStatus();
    RR_ASSIGN_OR_RETURN(on_gpu, slots_.Take(response_.gpu_slot()));
    return absl::OkStatus();
  });
  if (status.ok()) return DecodeSharedBatch(response_, payload, query, on_gpu);
  // A process starts CUDA only once it has met a table that needs it.
  const std::string& uuid = response_.unlisted_gpu();
  if (!usable_ || uuid.empty() || std::ranges::find(gpus_, uuid) != gpus_.end()) return status;
  if (const absl::Status opened = Gpu::OpenByUuid(uuid).status(); !opened.ok()) {
    lacks_gpu_ = true;
    return FailedPrecondition("table {} is on a GPU that this process cannot use: {}", Quote(query.table),
                              Message(opened));
  }
  gpus_.push_back(uuid);
  return Sample(query, hold, pool, wait);
}

absl::Status ShmLink::Confirm(const v1::Hold& hold, Wait& wait) {
  Bind(wait);
  request_.Clear();
  request_.set_token(token_);
  *request_.mutable_hold() = hold;
  return socket_.Write(request_);
}

absl::Status ShmLink::Update(const v1::UpdateRequest& update, const Payload& payload, Wait& wait) {
  Bind(wait);
  request_.Clear();
  *request_.mutable_update() = update;
  std::string& bytes = *request_.mutable_update()->mutable_payload();
  bytes.resize(payload.size());
  payload.CopyTo(reinterpret_cast<std::byte*>(bytes.data()));
  return Exchange([] { return absl::OkStatus(); });
}

absl::Status ShmLink::Exchange(absl::FunctionRef<absl::Status()> take_answer) {
  slots_.ListReleased(request_);
  request_.set_token(token_);
  usable_ = false;
  RR_RETURN_IF_ERROR(socket_.Write(request_));
  RR_RETURN_IF_ERROR(AwaitResponse());
  absl::Status status = ServerError(response_.code(), response_.error(), address_);
  if (status.ok()) RR_RETURN_IF_ERROR(take_answer());
  for (const uint64_t slot : response_.dropped()) slots_.Drop(slot);
  usable_ = !absl::IsUnavailable(status);
  return status;
}

absl::Status ShmLink::AwaitResponse() {
  for (;;) {
    RR_RETURN_IF_ERROR(socket_.Read(response_));
    if (response_.has_new_gpu_slot()) {
      RR_RETURN_IF_ERROR(slots_.Add(response_.new_gpu_slot(), socket_.TakeAttached()));
      continue;
    }
    if (response_.waiting().empty()) return absl::OkStatus();
    waiting_ = response_.waiting();
    last_heard_ = std::max(last_heard_, Clock::now() + ToDuration(std::min(response_.busy_seconds(), Wait::kEndless)));
  }
}

}  // namespace replayring
