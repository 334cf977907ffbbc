#include "server/service.h"

#include <array>

#include "core/base/out_of_memory.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/grpc/gpu_download.h"
#include "server/learner_connection.h"
#include "server/request_wait.h"
#include "wire/array_codec.h"

namespace replayring {
namespace {

constexpr int64_t kMaxUnaryBatchBytes = int64_t{1} << 30;  // gRPC cannot send 2 GiB in one message.

absl::Status ReadOnlyRequest(IncomingCall& call, Header& request, Payload& payload) {
  const absl::Status status = call.Read(&request, payload);
  return absl::IsOutOfRange(status) ? InvalidArgument("the call ended without a request") : status;
}

template <typename Request>
absl::StatusOr<Wait> WaitFor(const Request& request, IncomingCall& call, Notify notify) {
  return RequestWait(TimeoutOf(request), [&call] { return call.cancelled(); }, std::move(notify));
}

absl::StatusOr<Wait> WaitWhileConnected(IncomingCall& call, Notify notify = nullptr) {
  return RequestWait(Wait::kEndless, [&call] { return call.cancelled(); }, std::move(notify));
}

template <typename Response>
Notify NoticesTo(IncomingCall& call) {
  return [&call](const Obstacle& obstacle) {
    Response notice;
    notice.set_waiting(obstacle.reason);
    if constexpr (std::is_same_v<Response, v1::AppendResponse>) notice.set_passing(obstacle.passing);
    call.Write(&notice, {}).IgnoreError();  // A broken call shows as cancelled at the next tick.
  };
}

// Adapts a function of one request and one response, neither with a payload.
template <typename Request, typename Response, absl::Status (*kAnswer)(const Service&, const Request&, Response&)>
absl::Status Unary(const Service& service, IncomingCall& call) {
  Request request;
  Response response;
  Payload unused;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, unused));
  RR_RETURN_IF_ERROR(kAnswer(service, request, response));
  return call.Write(&response, {});
}

// Calls `answer` with each request of a stream and its payload, until the stream ends or an answer fails.
template <typename Request>
absl::Status AnswerEach(IncomingCall& call, absl::FunctionRef<absl::Status(Request&, Payload)> answer) {
  for (Request request;;) {
    Payload payload;
    const absl::Status status = call.Read(&request, payload);
    if (!status.ok()) return absl::IsOutOfRange(status) ? absl::OkStatus() : status;
    RR_RETURN_IF_ERROR(answer(request, std::move(payload)));
  }
}

// Adapts a function that answers one request of a stream.
template <typename Request, absl::Status (*kAnswer)(Database&, IncomingCall&, Request&, Payload)>
absl::Status EachRequest(const Service& service, IncomingCall& call) {
  return AnswerEach<Request>(call, [&](Request& request, Payload payload) {
    return kAnswer(*service.database, call, request, std::move(payload));
  });
}

absl::Status GetServer(const Service& service, const v1::GetServerRequest& /*unused*/,
                       v1::GetServerResponse& response) {
  // A server that is stopping must not name its socket: a client would take the silence there for another host.
  RR_RETURN_IF_ERROR(service.database->CheckServing());
  response.set_run_id(service.database->run_id());
  response.set_shm_socket(service.shm_socket);
  return absl::OkStatus();
}

absl::Status GetStats(const Service& service, const v1::GetStatsRequest& /*unused*/, v1::GetStatsResponse& response) {
  RR_ASSIGN_OR_RETURN(const ServerStats stats, service.database->Stats());
  EncodeStats(stats, response);
  response.set_run_id(service.database->run_id());
  response.set_connections(service.admission->open());
  return absl::OkStatus();
}

absl::Status CreateTable(const Service& service, IncomingCall& call) {
  v1::CreateTableRequest request;
  Payload unused;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, unused));
  RR_ASSIGN_OR_RETURN(Wait wait, WaitFor(request, call, nullptr));
  RR_ASSIGN_OR_RETURN(const Table table, DecodeTable(request.table()));
  RR_RETURN_IF_ERROR(service.database->CreateTable(table, wait));
  const v1::CreateTableResponse response;
  return call.Write(&response, {});
}

absl::Status DeleteTable(const Service& service, const v1::DeleteTableRequest& request,
                         v1::DeleteTableResponse& /*unused*/) {
  return service.database->DeleteTable(request.table());
}

absl::Status ClearTable(const Service& service, const v1::ClearTableRequest& request,
                        v1::ClearTableResponse& /*unused*/) {
  RR_ASSIGN_OR_RETURN(const auto store, service.database->Find(request.table()));
  store->Clear();
  return absl::OkStatus();
}

absl::Status ListTables(const Service& service, const v1::ListTablesRequest& /*unused*/,
                        v1::ListTablesResponse& response) {
  RR_ASSIGN_OR_RETURN(const std::vector<std::string> names, service.database->TableNames());
  for (const std::string& name : names) response.add_tables(name);
  return absl::OkStatus();
}

absl::Status GetTable(const Service& service, const v1::GetTableRequest& request, v1::GetTableResponse& response) {
  RR_ASSIGN_OR_RETURN(const auto store, service.database->Find(request.table()));
  const TableInfo info = store->Info();
  EncodeTable(info.table, *response.mutable_table());
  response.set_table_id(store->id());
  response.set_steps(info.steps);
  response.set_appended(info.appended);
  response.set_sampled(info.sampled);
  response.set_writers(info.writers);
  response.set_dropped(info.dropped);
  response.set_stale_updates(info.stale_updates);
  return absl::OkStatus();
}

void EncodeRestored(const WriterProgress& progress, v1::Restored& message) {
  message.set_steps(progress.steps);
  message.set_run_id(progress.run_id);
}

absl::Status OpenWriter(const Service& service, const v1::OpenWriterRequest& request,
                        v1::OpenWriterResponse& response) {
  RR_ASSIGN_OR_RETURN(const auto store, service.database->Find(request.table()));
  if (request.resume_run_id() == 0) RR_RETURN_IF_ERROR(service.admission->Enter().status());  // Its stream is to come.
  const LeaseRequest wanted{.writer_id = request.writer_id() != 0 ? request.writer_id() : RandomId(),
                            .count = request.count(),
                            .envs = {request.envs().begin(), request.envs().end()}};
  RR_ASSIGN_OR_RETURN(const LeaseState lease, store->OpenLease(wanted, /*existing_only=*/request.resume_run_id() ==
                                                                           service.database->run_id()));
  response.set_writer_id(wanted.writer_id);
  EncodeTable(store->table(), *response.mutable_table());
  response.mutable_envs()->Add(lease.envs.begin(), lease.envs.end());
  response.set_sequence(lease.sequence);
  response.set_revivals(lease.revivals);
  response.set_run_id(service.database->run_id());
  response.set_lease_timeout_seconds(service.database->lease_timeout());
  EncodeRestored(lease.restored, *response.mutable_restored());
  return absl::OkStatus();
}

absl::Status CloseWriter(const Service& service, const v1::CloseWriterRequest& request,
                         v1::CloseWriterResponse& response) {
  const auto store = service.database->Find(request.table());
  if (store.ok()) {
    Wait wait(0);
    RR_ASSIGN_OR_RETURN(const WriterProgress progress, (*store)->CloseLease(request.writer_id(), wait));
    EncodeRestored(progress, *response.mutable_restored());
  }
  response.set_run_id(service.database->run_id());
  return absl::IsNotFound(store.status()) ? absl::OkStatus() : store.status();
}

// Renews a lease with every message, so that it outlasts a long payload on a slow link.
class RenewingStream final : public MessageStream {
 public:
  RenewingStream(MessageStream& stream, TableStore& store, uint64_t writer_id)
      : stream_(stream), store_(store), writer_id_(writer_id) {}

  absl::Status Write(const Header* header, const Payload& payload) override { return stream_.Write(header, payload); }
  absl::Status Read(Header* header, Payload& payload) override {
    RR_RETURN_IF_ERROR(store_.RenewLease(writer_id_).status());
    return stream_.Read(header, payload);
  }

 private:
  MessageStream& stream_;
  TableStore& store_;
  uint64_t writer_id_;
};

absl::Status Append(Database& database, IncomingCall& call, v1::AppendRequest& request, Payload first) {
  RR_ASSIGN_OR_RETURN(const auto store, database.Find(request.table()));
  v1::AppendResponse response;
  if (request.sequence() == 0) {
    if (!request.envs().empty() || !request.fields().empty()) return InvalidArgument("appends are numbered from 1");
    RR_ASSIGN_OR_RETURN(const uint64_t stored, store->RenewLease(request.writer_id()));
    response.set_sequence(stored);
  } else {
    RenewingStream rest(call, *store, request.writer_id());
    RR_ASSIGN_OR_RETURN(Wait wait, WaitWhileConnected(call, NoticesTo<v1::AppendResponse>(call)));
    wait.CancelOn([&] { return store->RenewLease(request.writer_id()).status(); });  // The writer is not at fault.
    const auto allocate = [&](int64_t bytes) { return AllocateInTransit(database, Traffic::kActors, bytes, wait); };
    RR_ASSIGN_OR_RETURN(const WholePayload payload,
                        ReadRemainder(rest, std::move(first), request.payload_size(), allocate));
    RR_ASSIGN_OR_RETURN(const Steps steps, DecodeSteps(request, payload));
    RR_RETURN_IF_ERROR(store->Append(request.writer_id(), request.sequence(), steps, wait));
    response.set_sequence(request.sequence());
  }
  return call.Write(&response, {});
}

absl::Status CheckAppend(const Service& service, const v1::CheckAppendRequest& request,
                         v1::CheckAppendResponse& /*unused*/) {
  RR_ASSIGN_OR_RETURN(const auto store, service.database->Find(request.table()));
  const auto* flags = reinterpret_cast<const uint8_t*>(request.flags().data());
  return store->CheckAppend(
      {SpanOf(request.envs()), SpanOf(request.lengths()), Array::Of(flags, {std::ssize(request.flags())}), {}});
}

absl::Status Update(Database& database, IncomingCall& call, v1::UpdateRequest& request, Payload first) {
  RR_ASSIGN_OR_RETURN(const auto store, database.Find(request.table()));
  RR_ASSIGN_OR_RETURN(Wait wait, WaitWhileConnected(call));
  const auto allocate = [&](int64_t bytes) { return AllocateInTransit(database, Traffic::kLearners, bytes, wait); };
  RR_ASSIGN_OR_RETURN(const WholePayload payload,
                      ReadRemainder(call, std::move(first), request.payload_size(), allocate));
  RR_ASSIGN_OR_RETURN(const SliceUpdate update, DecodeUpdate(request, payload));
  RR_RETURN_IF_ERROR(store->Apply(update, [&](int64_t bytes) { return AllocateScratch(database, bytes); }, wait));
  const v1::UpdateResponse response;
  RR_RETURN_IF_ERROR(call.Write(&response, {}));
  store->FinishUpdates();
  return absl::OkStatus();
}

// Returns the block that some of the payload is in, if it is on a GPU.
absl::StatusOr<std::shared_ptr<GpuBlock>> Gather(Database& database, LearnerConnection& learner,
                                                 const v1::Query& message, const v1::Hold& hold, Wait wait,
                                                 int64_t most_bytes, v1::Batch& batch, Payload& payload) {
  RR_ASSIGN_OR_RETURN(const Query query, DecodeQuery(message));
  RR_ASSIGN_OR_RETURN(const auto store, database.Find(query.table));
  int64_t total = 0;
  const auto count = [&](int64_t bytes) {
    total = SizeSum(total, bytes);
    if (total <= most_bytes) return absl::OkStatus();
    return ResourceExhausted("a batch of {} is too large for one message; use StreamSample", FormatBytes(total));
  };
  const auto allocate = [&](int64_t bytes) -> absl::StatusOr<Buffer> {
    RR_RETURN_IF_ERROR(count(bytes));
    return AllocateInTransit(database, Traffic::kLearners, bytes, wait);
  };
  const auto allocate_on_gpu = [&](Gpu& gpu, int64_t bytes) -> absl::StatusOr<std::shared_ptr<GpuBlock>> {
    RR_RETURN_IF_ERROR(count(bytes));
    return AllocateBatchOn(gpu, bytes);
  };
  const auto sample = [&] { return store->Sample(query, {}, allocate, wait, allocate_on_gpu); };
  RR_ASSIGN_OR_RETURN(BatchData data, learner.Draw(hold, store->table(), query, wait, sample));
  data.Complete();
  EncodeBatch(data, batch, payload);
  return data.on_gpu;
}

absl::Status Sample(const Service& service, IncomingCall& call) {
  LearnerConnection learner(*service.queue_learners);
  v1::SampleRequest request;
  v1::SampleResponse response;
  Payload unused;
  Payload payload;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, unused));
  RR_ASSIGN_OR_RETURN(Wait wait, WaitFor(request.query(), call, nullptr));
  RR_ASSIGN_OR_RETURN(const auto on_gpu,
                      Gather(*service.database, learner, request.query(), v1::Hold(), std::move(wait),
                             kMaxUnaryBatchBytes, *response.mutable_batch(), payload));
  if (on_gpu != nullptr) {
    RR_RETURN_IF_ERROR(DownloadInParts(std::exchange(payload, {}), *on_gpu, [&](Payload::Piece part) {
      payload.Add(std::move(part));
      return absl::OkStatus();
    }));
  }
  absl::Status status = call.Write(&response, payload);
  learner.FinishAnswer(status.ok());
  return status;
}

absl::Status SendBatch(Database& database, LearnerConnection& learner, IncomingCall& call,
                       const v1::StreamSampleRequest& request) {
  v1::StreamSampleResponse response;
  Payload payload;
  RR_ASSIGN_OR_RETURN(Wait wait, WaitFor(request.query(), call, NoticesTo<v1::StreamSampleResponse>(call)));
  RR_ASSIGN_OR_RETURN(const auto on_gpu, Gather(database, learner, request.query(), request.hold(), std::move(wait),
                                                kHugeSize, *response.mutable_batch(), payload));
  response.set_held(learner.held());
  response.set_payload_size(payload.size());
  if (on_gpu == nullptr || payload.size() == 0) return WriteInParts(call, response, payload);
  const Header* header = &response;
  return DownloadInParts(payload, *on_gpu, [&](Payload::Piece piece) {
    Payload part;
    part.Add(std::move(piece));
    return call.Write(std::exchange(header, nullptr), part);
  });
}

absl::Status StreamSample(const Service& service, IncomingCall& call) {
  LearnerConnection learner(*service.queue_learners);
  return AnswerEach<v1::StreamSampleRequest>(call, [&](const auto& request, const Payload& /*unused*/) -> absl::Status {
    RR_RETURN_IF_ERROR(learner.Confirm(request.hold()));
    if (request.has_hold() && !request.has_query()) return absl::OkStatus();
    absl::Status status = SendBatch(*service.database, learner, call, request);
    learner.FinishAnswer(status.ok());
    return status;
  });
}

absl::Status Settle(const Service& service, IncomingCall& call) {
  v1::SettleRequest request;
  v1::SettleResponse response;
  Payload unused;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, unused));
  RR_ASSIGN_OR_RETURN(Wait wait, WaitWhileConnected(call));
  RR_ASSIGN_OR_RETURN(const auto deliveries, service.queue_learners->Connect(request.holder_id()));
  deliveries->Confirm(SpanOf(request.confirmed()));
  RR_RETURN_IF_ERROR(deliveries->PutBack(SpanOf(request.put_back()), wait));
  // A server that is stopping is about to save what it holds as queued, so the learner must not use that.
  RR_RETURN_IF_ERROR(service.database->CheckServing());
  for (const uint64_t number : deliveries->Numbers()) response.add_held(number);
  return call.Write(&response, {});
}

absl::Status Weigh(Database& database, IncomingCall& call, v1::WeighRequest& request,
                   Payload /*unused*/) {  // NOLINT(performance-unnecessary-value-param)
  RR_ASSIGN_OR_RETURN(Wait wait, WaitFor(request.query(), call, nullptr));
  RR_ASSIGN_OR_RETURN(const Query query, DecodeQuery(request.query()));
  RR_ASSIGN_OR_RETURN(const auto store, database.Find(query.table));
  RR_ASSIGN_OR_RETURN(const Availability availability, store->Weigh(query, request.peek(), wait));
  const v1::WeighResponse response = EncodeAvailability(availability);
  return call.Write(&response, {});
}

absl::Status Charge(Database& database, IncomingCall& call, v1::ChargeRequest& request,
                    Payload /*unused*/) {  // NOLINT(performance-unnecessary-value-param)
  RR_ASSIGN_OR_RETURN(const Query query, DecodeQuery(request.query()));
  RR_ASSIGN_OR_RETURN(const auto store, database.Find(query.table));
  RR_RETURN_IF_ERROR(store->Charge(query, request.slices()));
  const v1::ChargeResponse response;
  return call.Write(&response, {});
}

absl::Status Publish(const Service& service, IncomingCall& call) {
  Database& database = *service.database;
  v1::PublishRequest request;
  Payload first;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, first));
  Reservation in_transit;  // Until the weights count as stored.
  const auto allocate = [&](int64_t bytes) -> absl::StatusOr<Buffer> {
    RR_RETURN_IF_ERROR(database.budget().CheckTransit(bytes));
    RR_ASSIGN_OR_RETURN(Wait wait, WaitWhileConnected(call));
    RR_ASSIGN_OR_RETURN(in_transit, database.budget().ReserveTransit(Traffic::kLearners, bytes, wait));
    return database.pool().AcquireExact(bytes);
  };
  RR_ASSIGN_OR_RETURN(const WholePayload payload,
                      ReadRemainder(call, std::move(first), request.payload_size(), allocate));
  RR_ASSIGN_OR_RETURN(Arrays arrays, DecodeArrays(request.arrays(), payload));
  int64_t used = 0;
  for (const auto& [name, array] : arrays) used += array.size_bytes() + kCacheLine;
  if (payload.size > used) {  // Only the arrays are charged to the budget, but the whole payload would be kept.
    return InvalidArgument("the payload has {} bytes, far more than its arrays need", payload.size);
  }
  RR_ASSIGN_OR_RETURN(const int64_t version, database.weights().Publish(request.name(), std::move(arrays),
                                                                        request.request_id(), request.least_version()));
  v1::PublishResponse response;
  response.set_version(version);
  return call.Write(&response, {});
}

absl::Status Fetch(const Service& service, IncomingCall& call) {
  Database& database = *service.database;
  v1::FetchRequest request;
  Payload unused;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, unused));
  RR_ASSIGN_OR_RETURN(Wait wait, WaitFor(request, call, NoticesTo<v1::FetchResponse>(call)));
  const bool from_other_run = request.run_id() != 0 && request.run_id() != database.run_id();
  RR_ASSIGN_OR_RETURN(const WeightSet weights,
                      database.weights().Fetch(request.name(), request.newer_than(), wait, from_other_run));
  v1::FetchResponse response;
  Payload payload;
  response.set_version(weights.version);
  response.set_run_id(database.run_id());
  EncodeArrays(weights.arrays, *response.mutable_arrays(), payload);
  response.set_payload_size(payload.size());
  return WriteInParts(call, response, payload);
}

absl::Status Checkpoint(const Service& service, IncomingCall& call) {
  v1::CheckpointRequest request;
  v1::CheckpointResponse response;
  Payload unused;
  RR_RETURN_IF_ERROR(ReadOnlyRequest(call, request, unused));
  RR_ASSIGN_OR_RETURN(Wait wait, WaitFor(request, call, NoticesTo<v1::CheckpointResponse>(call)));
  RR_ASSIGN_OR_RETURN(*response.mutable_path(), service.database->Checkpoint(request.name(), wait));
  return call.Write(&response, {});
}

using enum Action;
constexpr absl::StatusCode kUncounted = absl::StatusCode::kOk;
constexpr absl::StatusCode kRefused = absl::StatusCode::kResourceExhausted;
constexpr absl::StatusCode kRetried = absl::StatusCode::kUnavailable;  // A writer with a lease must lose no steps.

constexpr auto kMethods = std::to_array<Method>({
    {"GetServer", kLook, kUncounted, Unary<v1::GetServerRequest, v1::GetServerResponse, GetServer>},
    {"GetStats", kLook, kUncounted, Unary<v1::GetStatsRequest, v1::GetStatsResponse, GetStats>},
    {"CreateTable", kManage, kUncounted, CreateTable},
    {"DeleteTable", kManage, kUncounted, Unary<v1::DeleteTableRequest, v1::DeleteTableResponse, DeleteTable>},
    {"ClearTable", kManage, kUncounted, Unary<v1::ClearTableRequest, v1::ClearTableResponse, ClearTable>},
    {"ListTables", kLook, kUncounted, Unary<v1::ListTablesRequest, v1::ListTablesResponse, ListTables>},
    {"GetTable", kLook, kUncounted, Unary<v1::GetTableRequest, v1::GetTableResponse, GetTable>},
    {"OpenWriter", kWrite, kUncounted, Unary<v1::OpenWriterRequest, v1::OpenWriterResponse, OpenWriter>},
    {"Append", kWrite, kRetried, EachRequest<v1::AppendRequest, Append>},
    {"CheckAppend", kWrite, kUncounted, Unary<v1::CheckAppendRequest, v1::CheckAppendResponse, CheckAppend>},
    {"CloseWriter", kWrite, kUncounted, Unary<v1::CloseWriterRequest, v1::CloseWriterResponse, CloseWriter>},
    {"Sample", kLearn, kRefused, Sample},
    {"StreamSample", kLearn, kRefused, StreamSample},
    {"Weigh", kLearn, kRefused, EachRequest<v1::WeighRequest, Weigh>},
    {"Update", kLearn, kRefused, EachRequest<v1::UpdateRequest, Update>},
    {"Publish", kLearn, kRefused, Publish},
    {"Fetch", kFetch, kRefused, Fetch},
    {"Checkpoint", kManage, kUncounted, Checkpoint},
    {"Charge", kLearn, kRetried, EachRequest<v1::ChargeRequest, Charge>},
    {"Settle", kLearn, kUncounted, Settle},
});

}  // namespace

absl::StatusOr<Buffer> AllocateScratch(Database& database, int64_t bytes) {
  if (bytes > kSmallRequestBytes) RR_RETURN_IF_ERROR(database.budget().CheckTransit(bytes));
  return database.pool().Acquire(bytes);
}

absl::StatusOr<Buffer> AllocateInTransit(Database& database, Traffic traffic, int64_t bytes, Wait& wait) {
  RR_ASSIGN_OR_RETURN(Reservation reservation,
                      database.budget().ReserveTransit(traffic, BufferPool::BlockSize(bytes), wait));
  RR_ASSIGN_OR_RETURN(Buffer buffer, database.pool().Acquire(bytes));
  std::byte* const start = buffer.get();
  return Buffer(std::make_shared<std::pair<Reservation, Buffer>>(std::move(reservation), std::move(buffer)), start);
}

std::span<const Method> ServiceMethods() { return kMethods; }

absl::Status ServeCall(const Service& service, const Method& method, IncomingCall& call) {
  return CatchOutOfMemory(
      [&]() -> absl::Status {
        RR_RETURN_IF_ERROR(service.database->keyring().RightsOf(call.token()).Check(method.action));
        if (method.when_full == kUncounted) return method.serve(service, call);
        const absl::StatusOr<Admission::Ticket> ticket = service.admission->Enter();
        return ticket.ok() ? method.serve(service, call) : absl::Status(method.when_full, ticket.status().message());
      },
      Blame::kServer);
}

}  // namespace replayring
