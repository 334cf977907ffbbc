#include <algorithm>

#include "client/stream_impl.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

Obstacle OnItsWay(const Query& query) {
  return {fmt::format("table {}: the next batch is on its way", Quote(query.table))};
}

}  // namespace

BatchStream::Impl::Impl(std::shared_ptr<Connection> connection, const std::shared_ptr<Transport>& transport,
                        const Query& query, int64_t prefetch, Timeout timeout)
    : connection_(std::move(connection)), prefetch_(prefetch), timeout_(timeout) {
  const MutexLock lock(mutex_);
  obstacle_ = OnItsWay(query);
  for (int64_t i = 0; i < std::clamp<int64_t>(prefetch, 1, transport->overlapping_draws()); ++i) {
    drawers_.emplace_back([this, transport, query] { DrawBatches(*transport, query); });
  }
}

// The draws have no deadline of their own. So a caller's timeout loses no batch, and a seed gives one sequence.
void BatchStream::Impl::DrawBatches(Transport& transport, Query query) {
  const Obstacle on_its_way = OnItsWay(query);
  const Wait::Hooks hooks{.cancelled =
                              [this] {
                                const MutexLock lock(mutex_);
                                return end_;
                              },
                          .report =
                              [this](const Obstacle& obstacle) {
                                const MutexLock lock(mutex_);
                                obstacle_ = obstacle;
                              }};
  for (uint64_t& index = std::get<UniformDraw>(query.slices).batch_index;;) {
    {
      const MutexLock lock(mutex_);
      while (end_.ok() && !WantsBatch()) changed_.Wait(mutex_);
      if (!end_.ok()) return;
      index = delivered_ + coming_.size();
      coming_.emplace_back();
    }
    absl::StatusOr<BatchData> batch;
    do {
      Wait wait(Wait::kEndless, hooks);
      batch = transport.Sample(query, {}, wait);
    } while (absl::IsNotFound(batch.status()) && AwaitRetry(batch.status()));
    const MutexLock lock(mutex_);
    end_.Update(batch.status());
    if (end_.ok()) coming_[index - delivered_].emplace(*std::move(batch));
    obstacle_ = on_its_way;
    changed_.NotifyAll();
  }
}

// A table that is missing may be created again, after a restart above all. So each Next() makes a new attempt.
bool BatchStream::Impl::AwaitRetry(const absl::Status& missing) {
  const MutexLock lock(mutex_);
  missing_ = missing;
  changed_.NotifyAll();
  while (end_.ok() && !missing_.ok()) changed_.Wait(mutex_);
  return end_.ok();
}

absl::StatusOr<Batch> BatchStream::Impl::Next(Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(timeout.Or(timeout_)));
  const MutexLock lock(mutex_);
  ++callers_;
  if (!std::exchange(missing_, absl::OkStatus()).ok() || prefetch_ == 0) changed_.NotifyAll();
  absl::Status status;
  while (status.ok() && end_.ok() && missing_.ok() && !Ready()) {
    status = wait.Block(mutex_, changed_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return obstacle_; });
  }
  --callers_;
  RR_RETURN_IF_ERROR(status);
  if (!Ready()) return end_.ok() ? missing_ : end_;
  Batch batch = *std::move(coming_.front());  // NOLINT(bugprone-unchecked-optional-access): Ready() has looked.
  coming_.pop_front();
  ++delivered_;
  changed_.NotifyAll();
  return batch;
}

void BatchStream::Impl::Close() {
  if (connection_->fork_guard().forked()) return;
  std::vector<std::thread> drawers;
  {
    const MutexLock lock(mutex_);
    end_ = absl::OutOfRangeError("the stream is closed");
    coming_.clear();
    drawers.swap(drawers_);
    changed_.NotifyAll();
  }
  for (std::thread& drawer : drawers) drawer.join();
}

absl::StatusOr<Batch> BatchStream::Next(Timeout timeout) { return impl_->Next(timeout); }

void BatchStream::Close() { impl_->Close(); }

}  // namespace replayring
