#include "client/stream_impl.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {

BatchStream::Impl::Impl(std::shared_ptr<Connection> connection, std::shared_ptr<Transport> transport, Query query,
                        int64_t prefetch, Timeout timeout)
    : connection_(std::move(connection)), prefetch_(prefetch), timeout_(timeout) {
  const MutexLock lock(mutex_);
  drawer_ = std::thread(
      [this, transport = std::move(transport), query = std::move(query)] { DrawBatches(*transport, query); });
}

// The draws have no deadline of their own. So a caller's timeout loses no batch, and a seed gives one sequence.
void BatchStream::Impl::DrawBatches(Transport& transport, Query query) {
  const Obstacle on_its_way{fmt::format("table {}: the next batch is on its way", Quote(query.table))};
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
  for (uint64_t& index = std::get<UniformDraw>(query.slices).batch_index;; ++index) {
    {
      const MutexLock lock(mutex_);
      obstacle_ = on_its_way;
      while (end_.ok() && !WantsBatch()) changed_.Wait(mutex_);
      if (!end_.ok()) return;
    }
    Wait wait(Wait::kEndless, hooks);
    absl::StatusOr<BatchData> batch = transport.Sample(query, {}, wait);
    const MutexLock lock(mutex_);
    end_.Update(batch.status());
    if (end_.ok()) ready_.emplace_back(*std::move(batch));
    changed_.NotifyAll();
  }
}

absl::StatusOr<Batch> BatchStream::Impl::Next(Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(timeout.Or(timeout_)));
  const MutexLock lock(mutex_);
  ++callers_;
  if (prefetch_ == 0) changed_.NotifyAll();
  absl::Status status;
  while (status.ok() && end_.ok() && ready_.empty()) {
    status = wait.Block(mutex_, changed_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return obstacle_; });
  }
  --callers_;
  RR_RETURN_IF_ERROR(status);
  if (ready_.empty()) return end_;
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.NotifyAll();
  return batch;
}

void BatchStream::Impl::Close() {
  if (connection_->fork_guard().forked()) return;
  std::thread drawer;
  {
    const MutexLock lock(mutex_);
    end_ = absl::OutOfRangeError("the stream is closed");
    ready_.clear();
    drawer.swap(drawer_);
    changed_.NotifyAll();
  }
  if (drawer.joinable()) drawer.join();
}

absl::StatusOr<Batch> BatchStream::Next(Timeout timeout) { return impl_->Next(timeout); }

void BatchStream::Close() { impl_->Close(); }

}  // namespace replayring
