#pragma once

#include <optional>
#include <vector>

#include "client/shards/shard_set.h"

namespace replayring {

// Asks the shards what they have for one draw, and decides as a single server would whether that has to wait.
//
// Each shard's limiter holds its own writers. A draw may go ahead while any of them admits it, wherever its slices come
// from, and is then charged to one that does. So every balance stays within its tolerance, which keeps the ratio of the
// whole table, and a shard whose actors are slow or gone holds up nobody.
class Weighing {
 public:
  // Says whether it got the batch. If not, the shards have changed since they were weighed.
  using Attempt = absl::FunctionRef<absl::StatusOr<std::optional<BatchData>>()>;

  Weighing(ShardSet& shards, const Query& query, Wait& wait);

  // Waits until the shards can serve the draw, and has `attempt` fetch it. `gave_up_before` says that its last such
  // draw failed, so that it is not a learner that is being served.
  absl::StatusOr<BatchData> Draw(bool gave_up_before, Attempt attempt);

  // Those that answered the last time.
  const ShardSet::Shards& shards() const { return weighed_; }
  Availability& of(const Shard* shard) { return answers_[shard->index()]; }
  const Availability& of(const Shard* shard) const { return answers_[shard->index()]; }
  // For what all shards agree on.
  const Availability& any() const { return of(weighed_.front()); }

  // The query for one shard's part of the batch.
  Query QueryFor(int64_t size) const;

 private:
  absl::Status Weigh(std::optional<double> seconds);
  double Available() const;
  // Null if no shard has a limiter.
  Shard* ChoosePayer() const;
  void Charge(Shard& payer, int64_t slices);
  absl::Status CheckDeadlock() const;
  Obstacle DescribeShortage() const;

  ShardSet& shards_;
  Query query_;
  const DrawRequest& draw_;
  Wait& wait_;
  ShardSet::Shards weighed_;
  std::vector<Availability> answers_;  // By the shards' indexes.
};

// Whether a shard that was weighed has since been lost, emptied or drawn dry, rather than refused the request.
inline bool DroppedOut(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) || absl::IsNotFound(status);
}

}  // namespace replayring
