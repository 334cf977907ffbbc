#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "client/grpc/grpc_transport.h"
#include "client/grpc/idle_list.h"
#include "client/shm/shm_link.h"

namespace replayring {

// Batches come through shared memory, and small updates take its socket. All else goes over gRPC.
class ShmTransport final : public GrpcTransport {
 public:
  // Where shared memory can't be had, now or after a restart of the server, that is FailedPrecondition if it is
  // `required`. Otherwise batches come over gRPC from then on.
  ShmTransport(std::shared_ptr<Channel> channel, bool required)
      : GrpcTransport(std::move(channel)), required_(required) {}

  // Waits for the server, and finds out whether it can share memory with this process.
  absl::Status Probe(Wait& wait);

  std::string_view name() const override { return given_up_ ? GrpcTransport::name() : "shm"; }
  int64_t overlapping_draws() const override { return given_up_ ? GrpcTransport::overlapping_draws() : 1; }
  absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Wait& wait) override;

 private:
  // One attempt. Null if it has just given up on shared memory.
  absl::StatusOr<std::unique_ptr<ShmLink>> OpenLink(Wait& wait);
  absl::Status SendUpdate(v1::UpdateRequest& request, const Payload& payload, Wait& wait) override;
  absl::Status UseLink(Wait& wait, absl::FunctionRef<absl::Status(ShmLink&)> use,
                       absl::FunctionRef<absl::Status()> over_grpc);

  const bool required_;
  std::atomic<bool> given_up_ = false;
  const std::shared_ptr<IdleList<ShmLink>> idle_links_ = std::make_shared<IdleList<ShmLink>>();
  const DeliveryTracker::SendIfIdle confirm_on_link_ = WriteIfIdle(idle_links_, std::mem_fn(&ShmLink::Confirm));
};

}  // namespace replayring
