#include "client/grpc/delivery_tracker.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/os/process_end.h"
#include "wire/grpc_runtime.h"

namespace replayring {
namespace {

constexpr auto kSettleEvery = std::chrono::milliseconds(250);
// How long after its last word a server is taken to hold a batch still. One that stops waits longer than this for
// confirmations before it saves, so a batch is never both returned to the caller and saved as queued.
constexpr auto kTrustFor = std::chrono::milliseconds(300);
// How long a confirmation that found no idle connection waits for a draw to carry it.
constexpr auto kWaitForDraw = std::chrono::milliseconds(1);
// How long a client that is ending keeps trying to reach its server.
constexpr double kLastSettleSeconds = 0.5;

bool MoveNumber(uint64_t number, std::set<uint64_t>& from, std::set<uint64_t>& to) {
  return to.insert(from.extract(number)).inserted;
}

class TrackedDelivery final : public RemoteDelivery {
 public:
  TrackedDelivery(std::shared_ptr<DeliveryTracker> tracker, uint64_t number, DeliveryTracker::SendIfIdle send)
      : tracker_(std::move(tracker)), number_(number), send_(std::move(send)) {}
  TrackedDelivery(const TrackedDelivery&) = delete;
  TrackedDelivery& operator=(const TrackedDelivery&) = delete;
  ~TrackedDelivery() override { tracker_->PutBack(number_); }

  void Confirm() noexcept override { tracker_->Confirm(number_, send_); }
  absl::StatusOr<bool> IsStillHeld(Wait& wait) override { return tracker_->IsStillHeld(number_, received_, wait); }

 private:
  const std::shared_ptr<DeliveryTracker> tracker_;
  const uint64_t number_;
  const DeliveryTracker::SendIfIdle send_;
  const Clock::time_point received_ = Clock::now();
};

}  // namespace

DeliveryTracker::~DeliveryTracker() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    work_.NotifyAll();
  }
  if (thread_.joinable()) thread_.join();
  SettleBeforeEnd();
}

absl::StatusOr<std::shared_ptr<RemoteDelivery>> DeliveryTracker::Draw(const Query& query, const SendIfIdle& send,
                                                                      Wait& wait, Request request) {
  // Only the server knows whether a named sampler is a queue.
  if (const auto* draw = std::get_if<DrawRequest>(&query.slices); draw == nullptr || draw->sampler.empty()) {
    RR_RETURN_IF_ERROR(request(nullptr).status());
    return nullptr;
  }
  RR_RETURN_IF_ERROR(SettlePutBacks(wait));
  v1::Hold hold;
  hold.set_holder_id(holder_id_);
  {
    const MutexLock lock(mutex_);
    hold.mutable_confirmed()->Add(confirmed_unsent_.begin(), confirmed_unsent_.end());
    hold.set_number(++last_number_);
    drawing_.insert(hold.number());
    confirmed_sent_.merge(confirmed_unsent_);
  }
  absl::Cleanup put_back = [&] { PutBack(hold.number()); };
  const absl::StatusOr<bool> held = request(&hold);
  // A timeout that the server itself has reported is the one common error, and the server took nothing for it.
  if (!held.ok() && (!absl::IsDeadlineExceeded(held.status()) || wait.over())) return held.status();
  std::shared_ptr<RemoteDelivery> delivery;
  if (held.value_or(false)) delivery = std::make_shared<TrackedDelivery>(shared_from_this(), hold.number(), send);
  std::move(put_back).Cancel();
  const MutexLock lock(mutex_);
  if (delivery != nullptr) {
    MoveNumber(hold.number(), drawing_, held_);
    WakeThread(/*urgent=*/false);
  } else {
    drawing_.erase(hold.number());
  }
  RR_RETURN_IF_ERROR(held.status());
  return delivery;
}

void DeliveryTracker::Confirm(uint64_t number, const SendIfIdle& send) noexcept {
  {
    const MutexLock lock(mutex_);
    if (!MoveNumber(number, held_, confirmed_sent_)) return;
  }
  bool sent = false;
  CatchOutOfMemory([&] {
    v1::Hold hold;
    hold.set_holder_id(holder_id_);
    hold.add_confirmed(number);
    sent = send(hold);
  }).IgnoreError();
  if (sent) return;
  const MutexLock lock(mutex_);
  if (MoveNumber(number, confirmed_sent_, confirmed_unsent_)) WakeThread(/*urgent=*/true);
}

void DeliveryTracker::PutBack(uint64_t number) noexcept {
  const MutexLock lock(mutex_);
  if (MoveNumber(number, drawing_, put_back_) || MoveNumber(number, held_, put_back_)) WakeThread(/*urgent=*/true);
}

absl::StatusOr<bool> DeliveryTracker::IsStillHeld(uint64_t number, Clock::time_point received, Wait& wait) {
  {
    const MutexLock lock(mutex_);
    if (!held_.contains(number)) return false;
    if (Clock::now() - std::max(received, last_settled_) < kTrustFor) return true;
  }
  RR_RETURN_IF_ERROR(channel_->Persist(wait, [&] { return CallSettle(wait); }));
  const MutexLock lock(mutex_);
  return held_.contains(number);
}

absl::Status DeliveryTracker::Settle(Wait& wait) {
  {
    const MutexLock lock(mutex_);
    if (confirmed_unsent_.empty() && confirmed_sent_.empty() && put_back_.empty()) return absl::OkStatus();
  }
  return CallSettle(wait);
}

absl::Status DeliveryTracker::SettlePutBacks(Wait& wait) {
  {
    const MutexLock lock(mutex_);
    if (put_back_.empty()) return absl::OkStatus();
  }
  return CallSettle(wait);
}

// Several threads may do this at once, because the server ignores what it has heard before.
absl::Status DeliveryTracker::CallSettle(Wait& wait) {
  const Clock::time_point began = Clock::now();
  v1::SettleRequest request;
  request.set_holder_id(holder_id_);
  std::vector<uint64_t> held_before;
  {
    const MutexLock lock(mutex_);
    request.mutable_confirmed()->Add(confirmed_unsent_.begin(), confirmed_unsent_.end());
    request.mutable_confirmed()->Add(confirmed_sent_.begin(), confirmed_sent_.end());
    request.mutable_put_back()->Add(put_back_.begin(), put_back_.end());
    held_before.assign(held_.begin(), held_.end());
  }
  v1::SettleResponse response;
  absl::Status status = channel_->Unary("Settle", request, response, wait);
  // A server that refuses this client, or doesn't know the method, holds nothing for it.
  const bool refused = absl::IsPermissionDenied(status) || absl::IsFailedPrecondition(status);
  if (!status.ok() && !(refused && wait.CheckCancelled().ok())) return status;

  const MutexLock lock(mutex_);
  for (const uint64_t number : request.confirmed()) {
    confirmed_unsent_.erase(number);
    confirmed_sent_.erase(number);
  }
  for (const uint64_t number : request.put_back()) put_back_.erase(number);
  for (const uint64_t number : held_before) {
    if (!std::ranges::binary_search(response.held(), number)) held_.erase(number);
  }
  last_settled_ = std::max(last_settled_, began);
  return absl::OkStatus();
}

// If this fails, the server takes the client for dead, and hands its last batches out again.
void DeliveryTracker::SettleBeforeEnd() noexcept {
  Wait wait(kLastSettleSeconds);
  CatchOutOfMemory([&] { return channel_->Persist(wait, [&] { return Settle(wait); }); }).IgnoreError();
}

void DeliveryTracker::WakeThread(bool urgent) noexcept {
  if (thread_idle_ || (urgent && !urgent_)) work_.NotifyAll();
  urgent_ |= urgent;
  if (thread_.joinable()) return;
  // If no thread can be started, the next batch tries again. Until then, the client's own calls settle.
  CatchOutOfMemory([this] { thread_ = std::thread([this] { RunThread(); }); }).IgnoreError();
}

// Returns true when it is time for a Settle call, and false when the tracker is being destroyed.
bool DeliveryTracker::AwaitWork() {
  const auto sleep_until = [&](Clock::time_point end, bool or_urgent) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    while (!stopping_ && !(or_urgent && urgent_) && Clock::now() < end) work_.WaitUntil(mutex_, end);
  };
  for (Clock::time_point due = Clock::now() + kSettleEvery; !stopping_;) {
    sleep_until(due, /*or_urgent=*/true);
    if (urgent_) sleep_until(Clock::now() + kWaitForDraw, /*or_urgent=*/false);
    urgent_ = false;
    if (!confirmed_unsent_.empty() || !put_back_.empty()) break;
    if (Clock::now() < due) continue;
    if (!held_.empty() || !confirmed_sent_.empty() || stopping_) break;
    thread_idle_ = true;
    work_.Wait(mutex_);
    thread_idle_ = false;
    due = Clock::now() + kSettleEvery;
  }
  return !stopping_;
}

void DeliveryTracker::RunThread() {
  std::optional<EndTask> at_exit;
  for (bool stopped = false; !stopped;) {
    const absl::Status shortage = CatchOutOfMemory([&] {
      if (!at_exit) at_exit.emplace(EndTask::Stage::kSendSteps, [this](Ending, Wait&) { SettleBeforeEnd(); });
      {
        const MutexLock lock(mutex_);
        stopped = !AwaitWork();
      }
      if (stopped) return;
      Wait wait(Wait::kEndless,
                {.cancelled = [this] { return stopping_ ? absl::CancelledError() : absl::OkStatus(); }});
      CallSettle(wait).IgnoreError();  // What it fails to send stays for the next round.
    });
    if (shortage.ok()) continue;
    std::this_thread::sleep_for(Wait::kTick);
    stopped = stopping_;
  }
}

}  // namespace replayring
