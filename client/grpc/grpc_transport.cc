#include "client/grpc/grpc_transport.h"

#include <filesystem>

#include "client/grpc/remote_sink.h"
#include "core/base/out_of_memory.h"
#include "core/base/random.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "wire/codec.h"

namespace replayring {
namespace {

template <typename Request>
Request RequestOn(std::string_view table) {
  Request request;
  request.set_table(std::string(table));
  return request;
}

// Reads past the notices to the answer, and returns the start of its payload.
template <typename Response>
absl::StatusOr<Payload> SkipNotices(OutgoingCall& call, Response& response) {
  for (Payload first;;) {
    RR_RETURN_IF_ERROR(call.Read(&response, first));
    if (response.waiting().empty()) return first;
    call.NoteWaiting(response.waiting());
  }
}

template <typename Response>
absl::StatusOr<WholePayload> ReadAnswer(OutgoingCall& call, Response& response, BufferPool& pool) {
  RR_ASSIGN_OR_RETURN(Payload first, SkipNotices(call, response));
  return ReadRemainder(call, std::move(first), response.payload_size(), pool.allocator());
}

absl::Status ConfirmOnStream(OutgoingCall& stream, const v1::Hold& hold, Wait& wait) {
  v1::StreamSampleRequest request;
  *request.mutable_hold() = hold;
  stream.Bind(wait);
  return stream.WriteOneWay(request);
}

}  // namespace

GrpcTransport::GrpcTransport(std::shared_ptr<Channel> channel)
    : channel_(std::move(channel)), confirm_on_stream_(WriteIfIdle(idle_streams_, ConfirmOnStream)) {}

absl::Status GrpcTransport::AwaitSettled(Wait& wait) {
  return channel_->Persist(wait, [&] { return deliveries_->Settle(wait); });
}

void GrpcTransport::SettleDeliveries() {
  Wait wait(0);
  CatchOutOfMemory([&] { return deliveries_->Settle(wait); }).IgnoreError();  // Destructors call this.
}

absl::Status GrpcTransport::Call(std::string_view method, const Header& request, Header& response, Wait& wait) {
  return channel_->Persist(wait, [&] { return channel_->Unary(method, request, response, wait); });
}

absl::Status GrpcTransport::CreateTable(const Table& table, Wait& wait) {
  v1::CreateTableRequest request;
  v1::CreateTableResponse response;
  EncodeTable(table, *request.mutable_table());
  return channel_->Persist(wait, [&] {
    request.set_timeout_seconds(wait.remaining_seconds());
    return channel_->Unary("CreateTable", request, response, wait);
  });
}

absl::Status GrpcTransport::DeleteTable(std::string_view table, Wait& wait) {
  v1::DeleteTableResponse response;
  bool retry = false;
  return channel_->Persist(wait, [&] {
    const absl::Status status =
        channel_->Unary("DeleteTable", RequestOn<v1::DeleteTableRequest>(table), response, wait);
    // An earlier attempt may have done it, and lost only the answer.
    return std::exchange(retry, true) && absl::IsNotFound(status) ? absl::OkStatus() : status;
  });
}

absl::Status GrpcTransport::Clear(std::string_view table, Wait& wait) {
  v1::ClearTableResponse response;
  return Call("ClearTable", RequestOn<v1::ClearTableRequest>(table), response, wait);
}

absl::StatusOr<std::vector<std::string>> GrpcTransport::Tables(Wait& wait) {
  v1::ListTablesResponse response;
  RR_RETURN_IF_ERROR(Call("ListTables", v1::ListTablesRequest(), response, wait));
  return std::vector<std::string>(response.tables().begin(), response.tables().end());
}

absl::StatusOr<TableInfo> GrpcTransport::Info(std::string_view table, Wait& wait) {
  v1::GetTableResponse response;
  RR_RETURN_IF_ERROR(AwaitSettled(wait));
  RR_RETURN_IF_ERROR(Call("GetTable", RequestOn<v1::GetTableRequest>(table), response, wait));
  RR_ASSIGN_OR_RETURN(Table decoded, DecodeTable(response.table()));
  return TableInfo{std::move(decoded), response.steps(),   response.appended(),     response.sampled(),
                   response.writers(), response.dropped(), response.stale_updates()};
}

absl::StatusOr<std::unique_ptr<StepSink>> GrpcTransport::OpenWriter(std::string_view table, LeaseRequest request,
                                                                    Wait& wait) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<AppendLink> link, AppendLink::Open(channel_, deliveries_, table, request, wait));
  return std::make_unique<RemoteSink>(std::move(link), pool_);
}

absl::StatusOr<BatchData> GrpcTransport::Sample(const Query& query, const Arrays& /*out*/, Wait& wait) {
  absl::StatusOr<BatchData> batch;
  const auto receive = [&](const auto& response, Payload first, MessageStream& rest) -> absl::Status {
    RR_ASSIGN_OR_RETURN(const WholePayload payload,
                        ReadRemainder(rest, std::move(first), response.payload_size(), pool_->allocator()));
    batch = DecodeBatch(response.batch(), payload, query);
    return absl::OkStatus();
  };
  RR_ASSIGN_OR_RETURN(std::shared_ptr<Delivery> delivery, Draw(query, std::nullopt, wait, receive));
  if (batch.ok()) batch->delivery = std::move(delivery);
  return batch;
}

absl::StatusOr<std::shared_ptr<RemoteDelivery>> GrpcTransport::Draw(const Query& query, std::optional<double> seconds,
                                                                    Wait& wait, Receiver receive) {
  v1::StreamSampleRequest request;
  v1::StreamSampleResponse response;
  EncodeQuery(query, *request.mutable_query());
  std::shared_ptr<RemoteDelivery> delivery;
  const auto attempt = [&](std::unique_ptr<OutgoingCall> stream) -> absl::Status {
    if (stream == nullptr) {
      RR_ASSIGN_OR_RETURN(stream, channel_->Start("StreamSample", wait));
    }
    const auto exchange = [&](const v1::Hold* hold) -> absl::StatusOr<bool> {
      if (hold != nullptr) *request.mutable_hold() = *hold;
      request.mutable_query()->set_timeout_seconds(seconds.value_or(wait.remaining_seconds()));
      stream->Bind(wait);
      RR_RETURN_IF_ERROR(stream->Write(&request, {}));
      RR_ASSIGN_OR_RETURN(Payload first, SkipNotices(*stream, response));
      RR_RETURN_IF_ERROR(receive(response, std::move(first), *stream));
      idle_streams_->Put(std::move(stream));
      return response.held();
    };
    RR_ASSIGN_OR_RETURN(delivery, deliveries_->Draw(query, confirm_on_stream_, wait, exchange));
    return absl::OkStatus();
  };
  RR_RETURN_IF_ERROR(UseConnection(*channel_, *idle_streams_, wait, attempt));
  return delivery;
}

absl::Status GrpcTransport::Exchange(std::string_view method, IdleList<OutgoingCall>& idle, const Header& request,
                                     const Payload& payload, Header& response, Wait& wait) {
  return UseConnection(*channel_, idle, wait, [&](std::unique_ptr<OutgoingCall> stream) -> absl::Status {
    if (stream == nullptr) {
      RR_ASSIGN_OR_RETURN(stream, channel_->Start(method, wait));
    }
    stream->Bind(wait);
    Payload unused;
    RR_RETURN_IF_ERROR(WriteInParts(*stream, request, payload));
    RR_RETURN_IF_ERROR(stream->Read(&response, unused));
    idle.Put(std::move(stream));
    return absl::OkStatus();
  });
}

absl::StatusOr<Availability> GrpcTransport::Weigh(const Query& query, std::optional<double> seconds, Wait& wait) {
  v1::WeighRequest request;
  v1::WeighResponse response;
  EncodeQuery(query, *request.mutable_query());
  request.mutable_query()->set_timeout_seconds(seconds.value_or(0));
  request.set_peek(!seconds);
  RR_RETURN_IF_ERROR(channel_->Persist(wait, [&] { return deliveries_->SettlePutBacks(wait); }));
  RR_RETURN_IF_ERROR(Exchange("Weigh", idle_weighings_, request, {}, response, wait));
  return DecodeAvailability(response);
}

absl::Status GrpcTransport::Charge(const Query& query, int64_t slices, Wait& wait) {
  v1::ChargeRequest request;
  v1::ChargeResponse response;
  EncodeQuery(query, *request.mutable_query());
  request.set_slices(slices);
  return Exchange("Charge", idle_charges_, request, {}, response, wait);
}

absl::StatusOr<uint64_t> GrpcTransport::TableId(std::string_view table, Wait& wait) {
  v1::GetTableResponse response;
  RR_RETURN_IF_ERROR(Call("GetTable", RequestOn<v1::GetTableRequest>(table), response, wait));
  return response.table_id();
}

absl::Status GrpcTransport::Update(const SliceUpdate& update, Wait& wait) {
  v1::UpdateRequest request;
  Payload payload;
  RR_RETURN_IF_ERROR(EncodeUpdate(update, pool_->allocator(), request, payload));
  std::unique_ptr<Sender> sender = idle_senders_.Take();
  if (sender == nullptr) sender = std::make_unique<Sender>();
  request.set_sender_id(sender->id);
  request.set_sequence(++sender->sequence);
  const auto send = [&] { return CatchOutOfMemory([&] { return SendUpdate(request, payload, wait); }); };
  absl::Status status = send();
  // Perhaps only the answer has failed. The number keeps the server from applying the update twice.
  if (absl::IsResourceExhausted(status)) status = send();
  idle_senders_.Put(std::move(sender));
  return status;
}

absl::Status GrpcTransport::SendUpdate(v1::UpdateRequest& request, const Payload& payload, Wait& wait) {
  v1::UpdateResponse response;
  return Exchange("Update", idle_updates_, request, payload, response, wait);
}

absl::StatusOr<int64_t> GrpcTransport::Publish(std::string_view name, const Arrays& arrays, Wait& wait) {
  RR_ASSIGN_OR_RETURN(const Arrays copy, CloneArrays(arrays, pool_->allocator()));
  return PublishOwned(name, copy, /*least_version=*/0, wait);
}

absl::StatusOr<int64_t> GrpcTransport::PublishOwned(std::string_view name, const Arrays& arrays, int64_t least_version,
                                                    Wait& wait) {
  v1::PublishRequest request;
  v1::PublishResponse response;
  Payload payload;
  request.set_name(std::string(name));
  request.set_request_id(RandomId());
  request.set_least_version(least_version);
  EncodeArrays(arrays, *request.mutable_arrays(), payload);
  request.set_payload_size(payload.size());
  RR_RETURN_IF_ERROR(channel_->Persist(wait, [&]() -> absl::Status {
    RR_ASSIGN_OR_RETURN(const std::unique_ptr<OutgoingCall> call, channel_->Start("Publish", wait));
    Payload unused;
    RR_RETURN_IF_ERROR(WriteInParts(*call, request, payload));
    RR_RETURN_IF_ERROR(call->Read(&response, unused));
    return call->Finish();
  }));
  return response.version();
}

absl::StatusOr<WeightSet> GrpcTransport::Fetch(std::string_view name, int64_t newer_than, Wait& wait) {
  v1::FetchRequest request;
  request.set_name(std::string(name));
  request.set_newer_than(newer_than);
  request.set_run_id(fetched_.RunThatGave(name, newer_than));
  WeightSet weights;
  uint64_t run_id = 0;
  RR_RETURN_IF_ERROR(channel_->Persist(wait, [&]() -> absl::Status {
    RR_ASSIGN_OR_RETURN(const std::unique_ptr<OutgoingCall> call, channel_->Start("Fetch", wait));
    v1::FetchResponse response;
    request.set_timeout_seconds(wait.remaining_seconds());
    RR_RETURN_IF_ERROR(call->WriteLast(request));
    RR_ASSIGN_OR_RETURN(const WholePayload payload, ReadAnswer(*call, response, *pool_));
    weights.version = response.version();
    run_id = response.run_id();
    RR_ASSIGN_OR_RETURN(weights.arrays, DecodeArrays(response.arrays(), payload));
    return call->Finish();
  }));
  fetched_.Note(name, weights.version, run_id);
  return weights;
}

absl::StatusOr<std::string> GrpcTransport::Checkpoint(const std::string& name, Wait& wait) {
  v1::CheckpointRequest request;
  v1::CheckpointResponse response;
  request.set_name(name);
  RR_RETURN_IF_ERROR(AwaitSettled(wait));
  RR_RETURN_IF_ERROR(channel_->Persist(wait, [&]() -> absl::Status {
    RR_ASSIGN_OR_RETURN(const std::unique_ptr<OutgoingCall> call, channel_->Start("Checkpoint", wait));
    request.set_timeout_seconds(wait.remaining_seconds());
    RR_RETURN_IF_ERROR(call->WriteLast(request));
    RR_RETURN_IF_ERROR(SkipNotices(*call, response).status());
    return call->Finish();
  }));
  if (!name.empty() && !std::filesystem::path(response.path()).filename().string().starts_with(name)) {
    return FailedPrecondition("the server is too old to name a checkpoint, and has saved {}, which it will rotate away",
                              Quote(response.path()));
  }
  return response.path();
}

}  // namespace replayring
