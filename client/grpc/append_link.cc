#include "client/grpc/append_link.h"

#include <algorithm>
#include <thread>

#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/request/describe.h"
#include "core/request/schema.h"
#include "wire/codec.h"

namespace replayring {
namespace {

v1::OpenWriterRequest OpenRequest(std::string_view table, const LeaseRequest& lease) {
  v1::OpenWriterRequest request;
  request.set_table(std::string(table));
  request.set_writer_id(lease.writer_id);
  request.mutable_envs()->Add(lease.envs.begin(), lease.envs.end());
  request.set_count(lease.count);
  return request;
}

}  // namespace

absl::StatusOr<std::unique_ptr<AppendLink>> AppendLink::Open(std::shared_ptr<Channel> channel,
                                                             std::weak_ptr<DeliveryTracker> deliveries,
                                                             std::string_view table, const LeaseRequest& request,
                                                             Wait& wait) {
  v1::OpenWriterResponse response;
  RR_RETURN_IF_ERROR(channel->Persist(
      wait, [&] { return channel->Unary("OpenWriter", OpenRequest(table, request), response, wait); }));
  std::unique_ptr<AppendLink> link(new AppendLink(std::move(channel), std::move(deliveries), request.writer_id));
  RR_ASSIGN_OR_RETURN(link->table_, DecodeTable(response.table()));
  link->envs_.assign(response.envs().begin(), response.envs().end());
  link->run_id_ = response.run_id();
  link->lease_timeout_ = response.lease_timeout_seconds();
  return link;
}

absl::Status AppendLink::Send(uint64_t sequence, const Steps* steps, Wait& wait) {
  if (const auto deliveries = deliveries_.lock()) RR_RETURN_IF_ERROR(deliveries->Settle(wait));
  v1::AppendRequest request;
  Payload payload;
  request.set_table(table_.name);
  request.set_writer_id(writer_id_);
  request.set_sequence(sequence);
  if (steps != nullptr) EncodeSteps(*steps, request, payload);
  request.set_payload_size(payload.size());
  if (stream_ == nullptr) {
    RR_ASSIGN_OR_RETURN(stream_, channel_->Start("Append", wait));
  }
  stream_->Bind(wait);
  // A large append may have to wait for the server's memory. Until then, the server should hold only its header.
  return WriteInParts(*stream_, request, payload, /*first_bytes=*/payload.size() > kPartBytes ? 0 : kPartBytes);
}

absl::StatusOr<uint64_t> AppendLink::Receive(Wait& wait, absl::FunctionRef<void(const Obstacle&)> on_notice) {
  v1::AppendResponse response;
  Payload unused;
  stream_->Bind(wait);
  for (;;) {
    RR_RETURN_IF_ERROR(stream_->Read(&response, unused));
    if (response.waiting().empty()) return response.sequence();
    on_notice({.reason = response.waiting(), .passing = response.passing()});
  }
}

absl::Status AppendLink::Check(const Steps& outline, Wait& wait) const {
  v1::CheckAppendRequest request;
  v1::CheckAppendResponse response;
  request.set_table(table_.name);
  request.mutable_envs()->Add(outline.envs.begin(), outline.envs.end());
  request.mutable_lengths()->Add(outline.lengths.begin(), outline.lengths.end());
  request.mutable_flags()->assign(reinterpret_cast<const char*>(outline.flags.bytes()), outline.rows());
  return channel_->Persist(wait, [&] { return channel_->Unary("CheckAppend", request, response, wait); });
}

template <typename Response>
std::optional<AppendLink::Restart> AppendLink::NoteRun(const Response& response) {
  const uint64_t last_run = std::exchange(run_id_, response.run_id());
  if (last_run == run_id_) return std::nullopt;
  return Restart{response.restored().steps(), response.restored().run_id() == last_run};
}

absl::StatusOr<AppendLink::Resumed> AppendLink::Resume(Wait& wait) {
  stream_.reset();
  v1::OpenWriterRequest request = OpenRequest(table_.name, {.writer_id = writer_id_, .envs = envs_});
  request.set_resume_run_id(run_id_);
  v1::OpenWriterResponse response;
  const absl::Status status = channel_->Unary("OpenWriter", request, response, wait);
  if (absl::IsNotFound(status)) {  // Unless it was deleted, whoever created the table may be about to do so again.
    v1::GetServerResponse server;
    RR_RETURN_IF_ERROR(channel_->Unary("GetServer", v1::GetServerRequest(), server, wait));
    if (server.run_id() != run_id_) return Unavailable("it has restarted without {}; create that again", Label(table_));
  }
  RR_RETURN_IF_ERROR(status);
  RR_ASSIGN_OR_RETURN(const Table table, DecodeTable(response.table()));
  if (!std::ranges::is_permutation(table.fields, table_.fields)) {
    return FailedPrecondition("{}: the server restarted with other fields: {}", Label(table_),
                              DescribeDifference(table, table_));
  }
  lease_timeout_ = response.lease_timeout_seconds();
  const bool revived = std::exchange(revivals_, response.revivals()) < response.revivals();
  return Resumed{NoteRun(response), response.sequence(), revived};
}

absl::StatusOr<std::optional<AppendLink::Restart>> AppendLink::Release(double seconds) {
  stream_.reset();
  v1::CloseWriterRequest request;
  request.set_table(table_.name);
  request.set_writer_id(writer_id_);
  const auto release = [channel = channel_, request](double patience) -> absl::StatusOr<v1::CloseWriterResponse> {
    v1::CloseWriterResponse response;
    Wait wait(patience);
    RR_RETURN_IF_ERROR(channel->Persist(wait, [&] { return channel->Unary("CloseWriter", request, response, wait); }));
    return response;
  };
  const absl::StatusOr<v1::CloseWriterResponse> response = release(seconds);
  if (response.ok()) return NoteRun(*response);
  std::thread([release, patience = lease_timeout_] {
    const Wait wait(patience);
    const auto attempt = [&] { return release(wait.remaining_seconds()).status(); };
    const auto may_pass = [](const absl::Status& status) {
      return absl::IsResourceExhausted(status) || absl::IsDeadlineExceeded(status);
    };
    while (may_pass(CatchOutOfMemory(attempt)) && wait.remaining_seconds() > 0) {
      std::this_thread::sleep_for(Wait::kTick);
    }
  }).detach();
  return response.status();
}

}  // namespace replayring
