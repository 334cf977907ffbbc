// A writer's side of OpenWriter, Append and CloseWriter.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/grpc/channel.h"
#include "client/grpc/delivery_tracker.h"
#include "core/request/steps.h"
#include "core/table/leases.h"

namespace replayring {

// Used by one thread at a time. Each method makes one attempt, unless it says otherwise.
class AppendLink {
 public:
  // The server is another run, which has this much of the writer.
  struct Restart {
    int64_t steps;
    bool from_last_run;  // They may include appends that were never acknowledged.
  };

  struct Resumed {
    std::optional<Restart> restart;  // The lease is then a new one.
    uint64_t sequence;               // Of the lease's last append.
    bool revived;                    // Whether the lease had expired.
  };

  // Takes the lease, riding out a lost server. Each append first settles `deliveries`, which may make room for it.
  static absl::StatusOr<std::unique_ptr<AppendLink>> Open(std::shared_ptr<Channel> channel,
                                                          std::weak_ptr<DeliveryTracker> deliveries,
                                                          std::string_view table, const LeaseRequest& request,
                                                          Wait& wait);

  const Channel& channel() const { return *channel_; }
  // These two never change, and any thread may read them.
  const Table& table() const { return table_; }
  const std::vector<int64_t>& envs() const { return envs_; }
  double lease_timeout() const { return lease_timeout_; }

  // Sends one append; with sequence 0 and no steps, a heartbeat. Receive() gives the answer to each in turn.
  absl::Status Send(uint64_t sequence, const Steps* steps, Wait& wait);
  // `on_notice` hears why the server holds the append back.
  absl::StatusOr<uint64_t> Receive(Wait& wait, absl::FunctionRef<void(const Obstacle&)> on_notice);
  // Asks whether a blocking queue would refuse these runs as the next append. Any thread may call it.
  absl::Status Check(const Steps& outline, Wait& wait) const;

  // Drops the stream, and asks the server where the writer stands.
  absl::StatusOr<Resumed> Resume(Wait& wait);
  // Ends the lease, and returns whether the server turned out to have restarted. If that takes longer than
  // `seconds`, a thread of its own keeps trying until the lease would have expired anyway.
  absl::StatusOr<std::optional<Restart>> Release(double seconds);

 private:
  AppendLink(std::shared_ptr<Channel> channel, std::weak_ptr<DeliveryTracker> deliveries, uint64_t writer_id)
      : channel_(std::move(channel)), deliveries_(std::move(deliveries)), writer_id_(writer_id) {}

  // For an OpenWriterResponse or a CloseWriterResponse.
  template <typename Response>
  std::optional<Restart> NoteRun(const Response& response);

  const std::shared_ptr<Channel> channel_;
  const std::weak_ptr<DeliveryTracker> deliveries_;
  const uint64_t writer_id_;
  Table table_;
  std::vector<int64_t> envs_;
  uint64_t run_id_ = 0;
  uint64_t revivals_ = 0;
  double lease_timeout_ = 0;
  std::unique_ptr<OutgoingCall> stream_;
};

}  // namespace replayring
