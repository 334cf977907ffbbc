#include "client/remote/shm_transport.h"

#include "core/log.h"
#include "core/status.h"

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
    absl::StatusOr<std::unique_ptr<ShmLink>> link = ShmLink::Open(server, channel().address(), wait);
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

absl::StatusOr<BatchData> ShmTransport::Sample(const Query& query, const Arrays& out, Wait& wait) {
  // An idle link may have died long ago, so its loss says nothing of the server now.
  while (std::unique_ptr<ShmLink> link = idle_links_.Take()) {
    absl::StatusOr<BatchData> batch = SampleOn(std::move(link), query, wait);
    if (!absl::IsUnavailable(batch.status()) || wait.over()) return batch;
  }
  absl::StatusOr<BatchData> batch;
  RR_RETURN_IF_ERROR(channel().Persist(wait, [&]() -> absl::Status {
    std::unique_ptr<ShmLink> link;
    if (!given_up_) {
      RR_ASSIGN_OR_RETURN(link, OpenLink(wait));
      if (link == nullptr)
        LogWarning("the server at " + channel().address() + " no longer shares memory; batches now come over gRPC");
    }
    batch = link != nullptr ? SampleOn(std::move(link), query, wait) : GrpcTransport::Sample(query, out, wait);
    return batch.status();
  }));
  return batch;
}

absl::StatusOr<BatchData> ShmTransport::SampleOn(std::unique_ptr<ShmLink> link, const Query& query, Wait& wait) {
  absl::StatusOr<BatchData> batch = link->Sample(query, pool(), wait);
  if (link->usable()) idle_links_.Put(std::move(link));
  return batch;
}

}  // namespace replayring
