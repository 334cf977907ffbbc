#pragma once

namespace replayring {

// Slices that have left a queue, but that no call has returned to the learner yet. Until they are confirmed, a
// checkpoint saves them as queued, and a blocking queue still protects their rows.
//
// Destroying a delivery that has not been confirmed puts its slices back at the front of the queue. So an error, an
// interrupted call, a closed stream and a lost connection all lose nothing. It may outlive its table.
class Delivery {
 public:
  virtual ~Delivery() = default;

  // Says that the learner has the slices. Later calls do nothing. Thread-safe.
  virtual void Confirm() noexcept = 0;
};

}  // namespace replayring
