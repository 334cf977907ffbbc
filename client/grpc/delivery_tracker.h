#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <thread>

#include "absl/functional/function_ref.h"
#include "client/grpc/channel.h"
#include "client/remote_delivery.h"
#include "core/base/random.h"
#include "core/request/query.h"
#include "replayring/v1/replay.pb.h"

namespace replayring {

// Tells one server which batches from its queues have reached this client's caller, and which must go back. The message
// Hold in replay.proto gives the rules. Thread-safe.
//
// A confirmation costs no round trip: it is written at once on an idle connection, or rides with the next draw. A
// thread repeats it in a Settle call a little later, in case that connection was cut. The same thread sends what is put
// back, and keeps in touch with the server while a stream holds batches.
class DeliveryTracker : public std::enable_shared_from_this<DeliveryTracker> {
 public:
  // Writes a message on an idle connection, and returns false if there is none.
  using SendIfIdle = std::function<bool(const v1::Hold&)>;
  // Sends a request, with the hold unless that is null, and reads the batch. Returns whether the server holds it.
  using Request = absl::FunctionRef<absl::StatusOr<bool>(const v1::Hold*)>;

  explicit DeliveryTracker(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}
  DeliveryTracker(const DeliveryTracker&) = delete;
  DeliveryTracker& operator=(const DeliveryTracker&) = delete;
  ~DeliveryTracker();

  // Makes one attempt at a draw. The result is null unless the batch is from a queue. After an error, whatever the
  // server has taken for the request goes back.
  absl::StatusOr<std::shared_ptr<RemoteDelivery>> Draw(const Query& query, const SendIfIdle& send, Wait& wait,
                                                       Request request);

  // Makes one attempt to have the server act on all that has been confirmed or put back so far. It returns at once if
  // there is nothing of the kind.
  absl::Status Settle(Wait& wait);
  // Does the same only if something has been put back, which the next draw must find at the front of its queue.
  absl::Status SettlePutBacks(Wait& wait);

  // These three are for the deliveries that Draw() returns.
  void Confirm(uint64_t number, const SendIfIdle& send) noexcept;
  void PutBack(uint64_t number) noexcept;
  absl::StatusOr<bool> IsStillHeld(uint64_t number, Clock::time_point received, Wait& wait);

 private:
  using Numbers = std::set<uint64_t>;

  absl::Status CallSettle(Wait& wait);
  void SettleBeforeEnd() noexcept;
  void WakeThread(bool urgent) noexcept ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AwaitWork() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunThread();

  const std::shared_ptr<Channel> channel_;
  const uint64_t holder_id_ = RandomId();
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  CondVar work_;
  uint64_t last_number_ ABSL_GUARDED_BY(mutex_) = 0;
  // A draw's number is in one of these sets until the server has acknowledged its end. Moving it allocates nothing.
  Numbers drawing_ ABSL_GUARDED_BY(mutex_);
  Numbers held_ ABSL_GUARDED_BY(mutex_);
  Numbers confirmed_unsent_ ABSL_GUARDED_BY(mutex_);
  Numbers confirmed_sent_ ABSL_GUARDED_BY(mutex_);
  Numbers put_back_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_settled_ ABSL_GUARDED_BY(mutex_);  // When the last Settle call that succeeded began.
  bool thread_idle_ ABSL_GUARDED_BY(mutex_) = false;
  bool urgent_ ABSL_GUARDED_BY(mutex_) =
      false;            // Whether the thread has something that the server has never been sent.
  std::thread thread_;  // Starts with the first batch from a queue.
};

}  // namespace replayring
