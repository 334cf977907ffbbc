#include "server/shm/shm_session.h"

#include <algorithm>
#include <map>

#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "replayring/v1/shm.pb.h"
#include "server/learner_connection.h"
#include "server/request_wait.h"
#include "server/shm/shm_slots.h"
#include "wire/codec.h"

namespace replayring {
namespace {

// All that one connection holds: its slots of shared memory, and its learner's batches from queues.
class ShmSession {
 public:
  ShmSession(const Service& service, ShmSocket& socket)
      : database_(*service.database), socket_(socket), learner_(*service.queue_learners) {}

  absl::Status AnswerNext() {
    RR_RETURN_IF_ERROR(socket_.Read(request_));
    for (auto& [gpu, slots] : slots_) {
      for (const uint64_t slot : request_.released()) slots.Release(slot);
    }
    if (request_.has_hold() && !request_.has_query() && !request_.has_update()) return AdmitAndConfirm();

    response_.Clear();
    FileDescriptor file;
    absl::Status status;
    const absl::Status shortage = CatchOutOfMemory([&] { status = Answer(file); }, Blame::kServer);
    if (!shortage.ok()) response_ = {};  // Protobuf cannot send a message in which an allocation has failed.
    status.Update(shortage);
    response_.set_code(static_cast<int>(status.code()));
    response_.set_error(Message(status));
    for (auto& [gpu, slots] : slots_) {
      for (const uint64_t slot : slots.Trim()) response_.add_dropped(slot);
    }
    RR_RETURN_IF_ERROR(socket_.Write(response_, file));
    learner_.FinishAnswer(status.ok());
    if (const auto store = std::exchange(updated_, nullptr)) store->FinishUpdates();
    // A slot may count as handed over although the client never got it, so the client has to connect again.
    RR_RETURN_IF_ERROR(shortage);
    return absl::IsUnauthenticated(status) ? status : absl::OkStatus();
  }

 private:
  absl::Status AdmitAndConfirm() {
    RR_RETURN_IF_ERROR(database_.keyring().RightsOf(request_.token()).Check(Action::kLearn));
    return learner_.Confirm(request_.hold());
  }

  absl::Status Answer(FileDescriptor& file) {
    RR_RETURN_IF_ERROR(AdmitAndConfirm());
    if (request_.has_update()) return ApplyUpdate(request_.update());
    RR_ASSIGN_OR_RETURN(const BatchData batch, Gather(request_.query()));
    if (batch.on_gpu != nullptr) RR_RETURN_IF_ERROR(HandOverFields(*batch.on_gpu));
    ShmSlots::Handover handover = SlotsOn(nullptr).HandOver();
    EncodeSharedBatch(batch, handover.start, response_);
    response_.set_held(learner_.held());
    response_.set_slot(handover.slot);
    response_.set_lent(handover.lent);
    if (handover.file.valid()) response_.set_slot_bytes(handover.bytes);
    file = std::move(handover.file);
    return absl::OkStatus();
  }

  // Only a finished batch is handed over. So it needs nothing more of this process, which may be killed.
  absl::Status HandOverFields(const GpuBlock& block) {
    RR_RETURN_IF_ERROR(block.AwaitReady());
    const ShmSlots::Handover handover = SlotsOn(&block.gpu()).HandOver();
    v1::GpuSlot& slot = *response_.mutable_gpu_slot();
    slot.set_slot(handover.slot);
    slot.set_gpu(block.gpu().uuid());
    slot.set_bytes(handover.bytes);
    slot.set_lent(handover.lent);
    if (!handover.file.valid()) return absl::OkStatus();
    v1::ShmResponse announcement;
    *announcement.mutable_new_gpu_slot() = slot;
    return socket_.Write(announcement, handover.file);
  }

  absl::Status ApplyUpdate(const v1::UpdateRequest& message) {
    const auto allocate = [this](int64_t bytes) { return AllocateScratch(database_, bytes); };
    WholePayload payload{nullptr, std::ssize(message.payload())};
    RR_ASSIGN_OR_RETURN(payload.buffer, allocate(payload.size));  // For its alignment.
    message.payload().copy(reinterpret_cast<char*>(payload.buffer.get()), payload.size);
    RR_ASSIGN_OR_RETURN(const SliceUpdate update, DecodeUpdate(message, payload));
    RR_ASSIGN_OR_RETURN(updated_, database_.Find(update.table));
    RR_ASSIGN_OR_RETURN(Wait wait, RequestWait(Wait::kEndless, [this] { return socket_.HungUp(); }, nullptr));
    return updated_->Apply(update, allocate, wait);
  }

  absl::StatusOr<BatchData> Gather(const v1::Query& message) {
    const auto notify = [this](const Obstacle& obstacle) { SendNotice(obstacle.reason, 0); };
    RR_ASSIGN_OR_RETURN(Wait wait, RequestWait(TimeoutOf(message), [this] { return socket_.HungUp(); }, notify));
    RR_ASSIGN_OR_RETURN(const Query query, DecodeQuery(message));
    RR_ASSIGN_OR_RETURN(const auto store, database_.Find(query.table));
    return learner_.Draw(request_.hold(), store->table(), query, wait, [&] {
      return store->Sample(
          query, {}, [&](int64_t bytes) { return Allocate(bytes, wait); }, wait,
          [&](Gpu& gpu, int64_t bytes) { return AllocateOn(gpu, bytes, wait); });
    });
  }

  absl::StatusOr<Buffer> Allocate(int64_t bytes, Wait& wait) {
    // Fresh pages can come this slowly in a virtual machine. A short timeout must not cut off a batch that is due.
    constexpr int64_t kLeastBytesPerSecond = int64_t{64} << 20;
    if (bytes >= kLeastBytesPerSecond) {
      SendNotice("the server is gathering a batch of " + FormatBytes(bytes),
                 static_cast<double>(bytes) / kLeastBytesPerSecond);
    }
    return SlotsOn(nullptr).Prepare(bytes, wait);
  }

  absl::StatusOr<std::shared_ptr<GpuBlock>> AllocateOn(Gpu& gpu, int64_t bytes, Wait& wait) {
    if (std::ranges::find(request_.gpus(), gpu.uuid()) == request_.gpus().end()) {
      response_.set_unlisted_gpu(gpu.uuid());
      return FailedPrecondition(R"(is on a GPU whose memory this client doesn't map; connect with transport="grpc")");
    }
    RR_ASSIGN_OR_RETURN(Buffer memory, SlotsOn(&gpu).Prepare(bytes, wait));
    return std::make_shared<GpuBlock>(gpu, std::move(memory));
  }

  ShmSlots& SlotsOn(Gpu* gpu) { return slots_.try_emplace(gpu, database_.budget(), gpu).first->second; }

  void SendNotice(const std::string& reason, double busy_seconds) {
    v1::ShmResponse notice;
    notice.set_waiting(reason);
    notice.set_busy_seconds(busy_seconds);
    socket_.Write(notice).IgnoreError();  // A broken connection shows as hung up at the next tick.
  }

  Database& database_;
  ShmSocket& socket_;
  LearnerConnection learner_;
  std::map<Gpu*, ShmSlots> slots_;       // Null stands for the host.
  std::shared_ptr<TableStore> updated_;  // By the request in progress.
  v1::ShmRequest request_;
  v1::ShmResponse response_;
};

}  // namespace

void ServeShmConnection(const Service& service, ShmSocket& socket) {
  const absl::StatusOr<Admission::Ticket> ticket = service.admission->Enter();
  v1::ShmHello hello;
  hello.set_run_id(service.database->run_id());
  hello.set_refusal(Message(ticket.status()));
  ShmSession session(service, socket);
  for (absl::Status status = socket.Write(hello); status.ok() && ticket.ok();) status = session.AnswerNext();
}

}  // namespace replayring
