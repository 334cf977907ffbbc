#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "core/base/wait.h"
#include "core/batch/delivery.h"

namespace replayring {

// The batches from queues that one remote learner has neither confirmed nor put back, by the numbers that the learner
// gave their draws. Destroying it puts them all back. Thread-safe.
class HeldDeliveries {
 public:
  static constexpr size_t kMost = 1024;

  // Reserves a place for a draw's delivery. If it succeeds, the caller must call EndDraw().
  absl::Status BeginDraw(uint64_t number);
  // Returns Cancelled if the learner has given up a draw that is in progress.
  absl::Status CheckWanted(uint64_t number);
  // Keeps the delivery, which is null if the draw took nothing. If the learner has given the draw up, this puts the
  // delivery back instead, and returns false.
  bool EndDraw(uint64_t number, std::shared_ptr<Delivery> delivery) noexcept;

  // Ignores the numbers that are not held, so a learner may repeat itself.
  void Confirm(std::span<const uint64_t> numbers);
  // Also waits for those of the draws that are in progress to end, and refuses those that arrive later.
  absl::Status PutBack(std::span<const uint64_t> numbers, Wait& wait);

  std::vector<uint64_t> Numbers();
  // Returns when nothing is held, or at the deadline.
  void AwaitEmpty(Clock::time_point deadline);

 private:
  struct Draw {
    std::shared_ptr<Delivery> delivery = {};  // Null while the draw is in progress.
    bool wanted = true;
  };

  // Deliveries are confirmed and put back under this lock, so a call that finds one gone knows that its table has
  // heard.
  Mutex mutex_;
  CondVar removed_;
  std::map<uint64_t, Draw> draws_ ABSL_GUARDED_BY(mutex_);
  std::set<uint64_t> refused_ ABSL_GUARDED_BY(mutex_);  // Draws that were given up before their request arrived.
};

}  // namespace replayring
