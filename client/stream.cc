#include "absl/cleanup/cleanup.h"
#include "client/remote_delivery.h"
#include "client/stream_impl.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

// The delivery of a prefetched batch while that is handed to the caller. If that fails, the batch returns to its stream
// and not to its queue, where the stream's other batches would overtake it.
class StreamDelivery final : public Delivery {
 public:
  StreamDelivery(std::weak_ptr<StreamImpl> stream, BatchData batch)
      : stream_(std::move(stream)), batch_(std::move(batch)) {}
  StreamDelivery(const StreamDelivery&) = delete;
  StreamDelivery& operator=(const StreamDelivery&) = delete;
  ~StreamDelivery() override {
    if (confirmed_) return;
    if (const auto stream = stream_.lock()) stream->TakeBack(std::move(batch_));
  }

  void Confirm() noexcept override {
    confirmed_ = true;
    batch_.delivery->Confirm();
  }

 private:
  const std::weak_ptr<StreamImpl> stream_;
  BatchData batch_;
  std::atomic<bool> confirmed_ = false;
};

}  // namespace

StreamImpl::StreamImpl(std::shared_ptr<Connection> connection, const std::shared_ptr<Transport>& transport, Query query,
                       Pace pace, Timeout timeout)
    : connection_(std::move(connection)),
      query_(std::move(query)),
      prefetch_(pace.prefetch),
      timeout_(timeout),
      on_its_way_{fmt::format("table {}: the next batch is on its way", Quote(query_.table))},
      closed_(absl::OutOfRangeError("the stream is closed")),
      obstacle_(on_its_way_) {
  absl::Cleanup undo = [this] { Close(); };
  const MutexLock lock(mutex_);
  for (int64_t i = 0; i < pace.drawers; ++i) drawers_.emplace_back([this, transport] { Prefetch(*transport); });
  std::move(undo).Cancel();
}

absl::StatusOr<Drawn> StreamImpl::Next(Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(timeout.Or(timeout_)));
  return connection_->HandOver(query_, [&] { return prefetch_ == 0 ? DrawNow(wait) : TakePrefetched(wait); });
}

absl::StatusOr<BatchData> StreamImpl::Draw(Transport& transport, uint64_t index, Wait& wait) const {
  Query query = query_;
  auto& draw = std::get<DrawRequest>(query.slices);
  draw.batch_index = index;
  draw.prefetch = prefetch_ > 0;
  return transport.Sample(query, {}, wait);
}

absl::Status StreamImpl::Ended() {
  const MutexLock lock(mutex_);
  return end_;
}

absl::Status StreamImpl::AwaitChange(Wait& wait) {
  const absl::Status status = wait.Block(mutex_, changed_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return obstacle_; });
  return end_.ok() || absl::IsCancelled(status) ? status : end_;
}

// One caller at a time, so that a seed gives one sequence. A call that times out has consumed nothing.
absl::StatusOr<BatchData> StreamImpl::DrawNow(Wait& wait) {
  uint64_t index = 0;
  {
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(end_);
    while (drawing_now_) RR_RETURN_IF_ERROR(AwaitChange(wait));
    drawing_now_ = true;
    index = delivered_;
  }
  absl::StatusOr<BatchData> batch = CatchOutOfMemory([&]() -> absl::StatusOr<BatchData> {
    wait.CancelOn([this] { return Ended(); });
    RR_ASSIGN_OR_RETURN(const Connection::Call call, connection_->Begin(timeout_));
    return Draw(*call.transport, index, wait);
  });
  const MutexLock lock(mutex_);
  drawing_now_ = false;
  changed_.NotifyAll();
  if (batch.ok()) ++delivered_;
  if (batch.ok() || end_.ok() || absl::IsCancelled(batch.status())) return batch;
  return end_;
}

// Passes over the batches that their server has taken back, because this client was out of touch for too long.
absl::StatusOr<BatchData> StreamImpl::TakePrefetched(Wait& wait) {
  for (;;) {
    RR_ASSIGN_OR_RETURN(BatchData batch, AwaitPrefetched(wait));
    if (batch.delivery == nullptr) return batch;
    auto* const remote = dynamic_cast<RemoteDelivery*>(batch.delivery.get());
    const absl::StatusOr<bool> held = remote != nullptr ? remote->IsStillHeld(wait) : true;
    if (held.ok() && !*held) continue;
    batch.delivery = std::make_shared<StreamDelivery>(weak_from_this(), batch);
    RR_RETURN_IF_ERROR(held.status());
    return batch;
  }
}

void StreamImpl::TakeBack(BatchData batch) noexcept {
  const MutexLock lock(mutex_);
  if (!end_.ok()) return;
  // If there is no memory for this, the batch goes back to its queue instead.
  if (!CatchOutOfMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { coming_.push_front({std::move(batch)}); }).ok()) return;
  --delivered_;
  changed_.NotifyAll();
}

absl::StatusOr<BatchData> StreamImpl::AwaitPrefetched(Wait& wait) {
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(end_);
  // What went wrong before this call may have been put right since: a table created again, say.
  for (Coming& coming : coming_) {
    if (!std::exchange(coming.failure, absl::OkStatus()).ok()) changed_.NotifyAll();
  }
  for (;;) {
    if (!coming_.empty()) {
      RR_RETURN_IF_ERROR(coming_.front().failure);
      if (std::optional<BatchData> batch = std::move(coming_.front().batch)) {
        coming_.pop_front();
        ++delivered_;
        changed_.NotifyAll();
        return *std::move(batch);
      }
    }
    RR_RETURN_IF_ERROR(AwaitChange(wait));
  }
}

// The draws have no deadline of their own. So a caller's timeout loses no batch, and a seed gives one sequence.
void StreamImpl::Prefetch(Transport& transport) {
  const Wait::Hooks hooks{.cancelled = [this] { return Ended(); },
                          .report =
                              [this](const Obstacle& obstacle) {
                                const MutexLock lock(mutex_);
                                obstacle_ = obstacle;
                              }};
  const MutexLock lock(mutex_);
  for (;;) {
    while (end_.ok() && std::ssize(coming_) >= prefetch_) changed_.Wait(mutex_);
    if (!end_.ok()) return;
    const uint64_t index = delivered_ + coming_.size();
    if (!CatchOutOfMemory([this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { coming_.emplace_back(); }).ok()) {
      changed_.WaitUntil(mutex_, Clock::now() + Wait::kTick);
      continue;
    }
    Coming& coming = coming_.back();  // Valid until it has its batch, or the stream is closed.
    for (;;) {
      absl::StatusOr<BatchData> batch = CatchOutOfMemory([&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
        const MutexUnlock unlock(mutex_);
        Wait wait(Wait::kEndless, hooks);
        return Draw(transport, index, wait);
      });
      if (!end_.ok()) return;
      obstacle_ = on_its_way_;
      changed_.NotifyAll();
      if (batch.ok()) {
        coming.batch = *std::move(batch);
        break;
      }
      coming.failure = batch.status();
      while (end_.ok() && !coming.failure.ok()) changed_.Wait(mutex_);
      if (!end_.ok()) return;
    }
  }
}

void StreamImpl::Close() {
  if (connection_->fork_guard().forked()) return;
  std::vector<std::thread> drawers;
  {
    const MutexLock lock(mutex_);
    end_ = closed_;
    coming_.clear();
    drawers.swap(drawers_);
    changed_.NotifyAll();
  }
  for (std::thread& drawer : drawers) drawer.join();
  connection_->SettleDeliveries();
}

template <typename Item>
absl::StatusOr<Item> Stream<Item>::Next(Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Drawn drawn, CatchOutOfMemory([&] { return impl_->Next(timeout); }));
  return Item(std::move(drawn));
}

template <typename Item>
void Stream<Item>::Close() {
  impl_->Close();
}

template class Stream<Batch>;
template class Stream<Transitions>;

}  // namespace replayring
