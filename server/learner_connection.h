#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/batch/batch_data.h"
#include "core/request/query.h"
#include "replayring/table.h"
#include "replayring/v1/replay.pb.h"
#include "server/queue_learners.h"

namespace replayring {

// What becomes of the slices that one gRPC call or shared-memory connection takes from queues. The message Hold in
// replay.proto gives the rules. Used by one thread at a time.
class LearnerConnection {
 public:
  explicit LearnerConnection(QueueLearners& learners) : learners_(learners) {}

  // Confirms the earlier batches that a request lists.
  absl::Status Confirm(const v1::Hold& hold);

  // Calls `sample`, which draws `query` from `table` within `wait`, and takes the delivery out of its batch.
  absl::StatusOr<BatchData> Draw(const v1::Hold& hold, const Table& table, const Query& query, Wait& wait,
                                 absl::FunctionRef<absl::StatusOr<BatchData>()> sample);
  // Whether the last batch waits for the learner to confirm it.
  bool held() const { return held_; }
  // Call it when the answer has been written, or has failed. This settles the batch of a client that asked for no hold.
  void FinishAnswer(bool sent);

 private:
  absl::Status Identify(uint64_t holder_id);

  QueueLearners& learners_;
  uint64_t holder_id_ = 0;
  std::shared_ptr<HeldDeliveries> deliveries_;  // Shared with the learner's other connections.
  std::shared_ptr<Delivery> unsent_;
  bool held_ = false;
};

}  // namespace replayring
