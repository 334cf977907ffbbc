#pragma once

#include <memory>
#include <vector>

#include "client/grpc/channel.h"
#include "client/grpc/delivery_tracker.h"
#include "client/grpc/fetched_versions.h"
#include "client/grpc/idle_list.h"
#include "client/transport.h"
#include "core/base/random.h"
#include "core/memory/buffer_pool.h"
#include "replayring/v1/replay.pb.h"

namespace replayring {

// Every call rides out a lost server.
class GrpcTransport : public Transport {
 public:
  explicit GrpcTransport(std::shared_ptr<Channel> channel);

  std::string_view name() const override { return "grpc"; }
  std::vector<std::string> addresses() const override { return {channel_->address()}; }
  // The server gathers one while it sends the other.
  int64_t overlapping_draws() const override { return 2; }

  absl::Status CreateTable(const Table& table, Wait& wait) override;
  absl::Status DeleteTable(std::string_view table, Wait& wait) override;
  absl::Status Clear(std::string_view table, Wait& wait) override;
  absl::StatusOr<std::vector<std::string>> Tables(Wait& wait) override;
  absl::StatusOr<TableInfo> Info(std::string_view table, Wait& wait) override;
  absl::StatusOr<std::unique_ptr<StepSink>> OpenWriter(std::string_view table, LeaseRequest request,
                                                       Wait& wait) override;
  absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Wait& wait) override;
  void SettleDeliveries() final;
  absl::Status Update(const SliceUpdate& update, Wait& wait) final;
  absl::StatusOr<int64_t> Publish(std::string_view name, const Arrays& arrays, Wait& wait) override;
  absl::StatusOr<WeightSet> Fetch(std::string_view name, int64_t newer_than, Wait& wait) override;
  absl::StatusOr<std::string> Checkpoint(const std::string& name, Wait& wait) override;

  // For shards. The server waits `seconds` for starts, or without any for as long as `wait` lasts. The result is null
  // unless the batch is from a queue.
  using Receiver = absl::FunctionRef<absl::Status(const v1::StreamSampleResponse&, Payload first, MessageStream& rest)>;
  absl::StatusOr<std::shared_ptr<RemoteDelivery>> Draw(const Query& query, std::optional<double> seconds, Wait& wait,
                                                       Receiver receive);
  // Without `seconds` it only peeks.
  absl::StatusOr<Availability> Weigh(const Query& query, std::optional<double> seconds, Wait& wait);
  absl::Status Charge(const Query& query, int64_t slices, Wait& wait);
  absl::StatusOr<uint64_t> TableId(std::string_view table, Wait& wait);
  // `arrays` own their memory, which stays unchanged: gRPC may read it after the call has given up.
  absl::StatusOr<int64_t> PublishOwned(std::string_view name, const Arrays& arrays, int64_t least_version, Wait& wait);
  Channel& channel() const { return *channel_; }

 protected:
  virtual absl::Status SendUpdate(v1::UpdateRequest& request, const Payload& payload, Wait& wait);
  BufferPool& pool() const { return *pool_; }
  DeliveryTracker& deliveries() const { return *deliveries_; }

 private:
  // Each thread that updates at one time has its own, so that its numbers arrive in order.
  struct Sender {
    uint64_t id = RandomId();
    uint64_t sequence = 0;
  };

  absl::Status Call(std::string_view method, const Header& request, Header& response, Wait& wait);
  // For a call that has to see what this client has confirmed or put back.
  absl::Status AwaitSettled(Wait& wait);
  // One request and its answer, on a stream of `method` that is kept for the next.
  absl::Status Exchange(std::string_view method, IdleList<OutgoingCall>& idle, const Header& request,
                        const Payload& payload, Header& response, Wait& wait);

  const std::shared_ptr<Channel> channel_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Create();
  // A delivery may outlive the transport, and shares these two. The streams are those of StreamSample.
  const std::shared_ptr<DeliveryTracker> deliveries_ = std::make_shared<DeliveryTracker>(channel_);
  const std::shared_ptr<IdleList<OutgoingCall>> idle_streams_ = std::make_shared<IdleList<OutgoingCall>>();
  const DeliveryTracker::SendIfIdle confirm_on_stream_;
  IdleList<OutgoingCall> idle_weighings_;
  IdleList<OutgoingCall> idle_charges_;
  IdleList<OutgoingCall> idle_updates_;
  IdleList<Sender> idle_senders_;
  FetchedVersions fetched_;
};

}  // namespace replayring
