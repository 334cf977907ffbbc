#include "client/remote/shm_link.h"

#include <cstring>
#include <vector>

#include "client/remote/channel.h"
#include "core/fork.h"
#include "core/shared_memory.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/codec.h"
#include "proto/grpc_runtime.h"

namespace replayring {

// The slots whose last view has died since the last request. Thread-safe.
class ShmLink::Returns {
 public:
  void Add(uint64_t slot, bool reusable) {
    const MutexLock lock(mutex_);
    (reusable ? released_ : retired_).push_back(slot);
  }

  void MoveTo(v1::ShmRequest& request) {
    const MutexLock lock(mutex_);
    request.mutable_released()->Assign(released_.begin(), released_.end());
    request.mutable_retired()->Assign(retired_.begin(), retired_.end());
    released_.clear();
    retired_.clear();
  }

 private:
  Mutex mutex_;
  std::vector<uint64_t> released_ ABSL_GUARDED_BY(mutex_);
  std::vector<uint64_t> retired_ ABSL_GUARDED_BY(mutex_);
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
  request_.mutable_query()->Clear();
  EncodeQuery(query, *request_.mutable_query());
  request_.mutable_query()->set_timeout_seconds(wait.remaining_seconds());
  returns_->MoveTo(request_);
  for (const uint64_t slot : request_.retired()) slots_.erase(slot);

  usable_ = false;
  RR_RETURN_IF_ERROR(Exchange());
  const absl::Status status = ServerError(response_.code(), response_.error(), address_);
  WholePayload payload;
  if (status.ok()) {
    RR_ASSIGN_OR_RETURN(payload, TakeSlot(pool));
  }
  for (const uint64_t slot : response_.dropped()) slots_.erase(slot);
  usable_ = !absl::IsUnavailable(status);
  RR_RETURN_IF_ERROR(status);
  return DecodeSharedBatch(response_, payload, query);
}

absl::Status ShmLink::Exchange() {
  RR_RETURN_IF_ERROR(socket_.Write(request_));
  for (;;) {
    RR_RETURN_IF_ERROR(socket_.Read(response_));
    if (response_.waiting().empty()) return absl::OkStatus();
    waiting_ = response_.waiting();
    last_heard_ = Clock::now();
  }
}

absl::StatusOr<WholePayload> ShmLink::TakeSlot(BufferPool& pool) {
  const uint64_t id = response_.slot();
  if (const int64_t bytes = response_.slot_bytes(); bytes > 0) {
    RR_ASSIGN_OR_RETURN(Buffer memory, OpenSharedMemory(socket_.TakeAttached(), bytes));
    slots_[id] = {std::move(memory), bytes};
  }
  const auto found = slots_.find(id);
  if (found == slots_.end()) return DataLoss("the server sent a batch in shared memory that it never handed over");
  const auto& [memory, bytes] = found->second;
  if (response_.lent()) {
    RR_ASSIGN_OR_RETURN(Buffer copy, pool.Acquire(bytes));
    std::memcpy(copy.get(), memory.get(), bytes);
    return WholePayload{std::move(copy), bytes};
  }
  // A child that was forked meanwhile has views of its own, so then the slot must never be filled again.
  const auto give_back = [id, mapping = memory, returns = returns_, guard = ForkGuard(),
                          watch = ForkWatch()](std::byte*) {
    if (!guard.forked()) returns->Add(id, /*reusable=*/!watch.saw_fork());
  };
  return WholePayload{Buffer(memory.get(), give_back), bytes};
}

}  // namespace replayring
