#include "client/shm/shm_transport.h"

#include "core/base/log.h"
#include "core/base/status.h"

namespace replayring {

absl::Status ShmTransport::Probe(Wait& wait) {
  // The link is dropped: an actor never samples, and shouldn't keep a thread of the server.
  return channel().Persist(wait, [&] { return OpenLink(wait).status(); });
}

absl::StatusOr<std::unique_ptr<ShmLink>> ShmTransport::OpenLink(Wait& wait) {
  v1::GetServerResponse server;
  RR_RETURN_IF_ERROR(channel().Unary("GetServer", v1::GetServerRequest(), server, wait));
  std::string obstacle = "it has shared memory turned off";
  if (!server.shm_socket().empty()) {
    absl::StatusOr<std::unique_ptr<ShmLink>> link = ShmLink::Open(server, channel(), wait);
    const absl::Status& status = link.status();
    if (!absl::IsNotFound(status) && !absl::IsPermissionDenied(status)) return link;
    // The socket is out of reach only if the same run of the server is still there.
    v1::GetServerResponse again;
    RR_RETURN_IF_ERROR(channel().Unary("GetServer", v1::GetServerRequest(), again, wait));
    if (again.run_id() != server.run_id()) return Unavailable("the server has restarted");
    obstacle =
        Message(status) + (absl::IsNotFound(status)
                               ? "; it must run on this host, and a container must have its shm_socket at that path"
                               : "; see the server's shm_access");
  }
  if (required_)
    return FailedPrecondition("cannot share memory with the server at {}: {}", channel().address(), obstacle);
  given_up_ = true;
  return nullptr;
}

absl::Status ShmTransport::UseLink(Wait& wait, absl::FunctionRef<absl::Status(ShmLink&)> use,
                                   absl::FunctionRef<absl::Status()> over_grpc) {
  return UseConnection(channel(), *idle_links_, wait, [&](std::unique_ptr<ShmLink> link) -> absl::Status {
    if (link == nullptr && !given_up_) {
      RR_ASSIGN_OR_RETURN(link, OpenLink(wait));
      if (link == nullptr)
        LogWarning("the server at " + channel().address() + " no longer shares memory; batches now come over gRPC");
    }
    if (link == nullptr) return over_grpc();
    absl::Status status = use(*link);
    if (link->usable()) idle_links_->Put(std::move(link));
    return status;
  });
}

absl::StatusOr<BatchData> ShmTransport::Sample(const Query& query, const Arrays& out, Wait& wait) {
  absl::StatusOr<BatchData> batch;
  const auto over_grpc = [&] { return (batch = GrpcTransport::Sample(query, out, wait)).status(); };
  const auto over_link = [&](ShmLink& link) {
    bool lacks_gpu = false;
    const auto exchange = [&](const v1::Hold* hold) -> absl::StatusOr<bool> {
      batch = link.Sample(query, hold, pool(), wait);
      lacks_gpu = link.lacks_gpu();
      RR_RETURN_IF_ERROR(batch.status());
      return link.held();
    };
    const auto delivery = deliveries().Draw(query, confirm_on_link_, wait, exchange);
    if (delivery.ok()) batch->delivery = *delivery;
    if (required_ || !lacks_gpu) return delivery.status();
    if (!given_up_.exchange(true)) LogWarning(Message(batch.status()) + "; batches now come over gRPC, to the host");
    return over_grpc();
  };
  RR_RETURN_IF_ERROR(given_up_ ? over_grpc() : UseLink(wait, over_link, over_grpc));
  return batch;
}

absl::Status ShmTransport::SendUpdate(v1::UpdateRequest& request, const Payload& payload, Wait& wait) {
  constexpr int64_t kMostInlineBytes = int64_t{1} << 20;  // Beyond this, gRPC's fewer copies outweigh its latency.
  const auto over_grpc = [&] { return GrpcTransport::SendUpdate(request, payload, wait); };
  if (payload.size() > kMostInlineBytes) return over_grpc();
  return UseLink(wait, [&](ShmLink& link) { return link.Update(request, payload, wait); }, over_grpc);
}

}  // namespace replayring
