#include "client/remote/shm_link.h"

#include <cstring>
#include <vector>

#include "client/remote/channel.h"
#include "core/fork.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/codec.h"
#include "proto/grpc_runtime.h"

namespace replayring {

// The slots whose last view has died since the last request. Thread-safe.
class ShmLink::Returns {
 public:
  void Add(uint64_t slot) {
    const MutexLock lock(mutex_);
    released_.push_back(slot);
  }

  void MoveTo(v1::ShmRequest& request) {
    const MutexLock lock(mutex_);
    request.mutable_released()->Assign(released_.begin(), released_.end());
    released_.clear();
  }

 private:
  Mutex mutex_;
  std::vector<uint64_t> released_ ABSL_GUARDED_BY(mutex_);
};

ShmLink::ShmLink(FileDescriptor socket, std::string address)
    : address_(std::move(address)),
      returns_(std::make_shared<Returns>()),
      socket_(std::move(socket), [this] { return OnTick(); }) {}

absl::StatusOr<std::unique_ptr<ShmLink>> ShmLink::Open(const v1::GetServerResponse& server, std::string address,
                                                       Wait& wait) {
  RR_ASSIGN_OR_RETURN(FileDescriptor socket, ConnectUnix(server.shm_socket()));
  std::unique_ptr<ShmLink> link(new ShmLink(std::move(socket), std::move(address)));
  link->Bind(wait);
  v1::ShmHello hello;
  RR_RETURN_IF_ERROR(link->socket_.Read(hello));
  if (hello.run_id() != server.run_id()) return NotFound("{} is another server's here", Quote(server.shm_socket()));
  return link;
}

void ShmLink::Bind(Wait& wait) {
  wait_ = &wait;
  last_heard_ = Clock::now();
  waiting_.clear();
}

absl::Status ShmLink::OnTick() {
  // As over gRPC, a server that shows no sign of life for this long counts as lost.
  const bool lost = Clock::now() - last_heard_ > std::chrono::milliseconds(kKeepaliveMs + kKeepaliveTimeoutMs);
  return TickUnanswered(*wait_, last_heard_, Unanswered(address_, waiting_, lost));
}

absl::StatusOr<BatchData> ShmLink::Sample(const Query& query, BufferPool& pool, Wait& wait) {
  Bind(wait);
  request_.Clear();
  EncodeQuery(query, *request_.mutable_query());
  request_.mutable_query()->set_timeout_seconds(wait.remaining_seconds());
  RR_ASSIGN_OR_RETURN(const WholePayload payload, Exchange(&pool));
  return DecodeSharedBatch(response_, payload, query);
}

absl::Status ShmLink::Update(const v1::UpdateRequest& update, const Payload& payload, Wait& wait) {
  Bind(wait);
  request_.Clear();
  *request_.mutable_update() = update;
  std::string& bytes = *request_.mutable_update()->mutable_payload();
  bytes.resize(payload.size());
  payload.CopyTo(reinterpret_cast<std::byte*>(bytes.data()));
  return Exchange(nullptr).status();
}

// With a pool, the answer is a batch.
absl::StatusOr<WholePayload> ShmLink::Exchange(BufferPool* pool) {
  returns_->MoveTo(request_);
  usable_ = false;
  RR_RETURN_IF_ERROR(socket_.Write(request_));
  RR_RETURN_IF_ERROR(AwaitResponse());
  const absl::Status status = ServerError(response_.code(), response_.error(), address_);
  WholePayload payload;
  if (status.ok() && pool != nullptr) {
    RR_ASSIGN_OR_RETURN(payload, TakeSlot(*pool));
  }
  for (const uint64_t slot : response_.dropped()) slots_.erase(slot);
  usable_ = !absl::IsUnavailable(status);
  RR_RETURN_IF_ERROR(status);
  return payload;
}

absl::Status ShmLink::AwaitResponse() {
  for (;;) {
    RR_RETURN_IF_ERROR(socket_.Read(response_));
    if (response_.waiting().empty()) return absl::OkStatus();
    waiting_ = response_.waiting();
    last_heard_ = std::max(last_heard_, Clock::now() + ToDuration(std::min(response_.busy_seconds(), Wait::kEndless)));
  }
}

absl::StatusOr<WholePayload> ShmLink::TakeSlot(BufferPool& pool) {
  const uint64_t id = response_.slot();
  if (const int64_t bytes = response_.slot_bytes(); bytes > 0) {
    RR_ASSIGN_OR_RETURN(slots_[id], SharedMapping::Open(socket_.TakeAttached(), bytes));
  }
  const auto found = slots_.find(id);
  if (found == slots_.end()) return DataLoss("the server sent a batch in shared memory that it never handed over");
  const std::shared_ptr<SharedMapping>& mapping = found->second;
  std::byte* const memory = mapping->memory().get();
  const int64_t bytes = mapping->bytes();
  if (response_.lent()) {
    RR_ASSIGN_OR_RETURN(Buffer copy, pool.Acquire(bytes));
    std::memcpy(copy.get(), memory, bytes);
    return WholePayload{std::move(copy), bytes};
  }
  mapping->set_viewed(true);
  const auto give_back = [id, mapping, returns = returns_, guard = ForkGuard()](std::byte*) {
    mapping->set_viewed(false);
    if (!guard.forked()) returns->Add(id);
  };
  return WholePayload{Buffer(memory, give_back), bytes};
}

}  // namespace replayring
