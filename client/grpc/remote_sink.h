// Buffers a writer's steps, and sends them exactly once.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <thread>

#include "client/grpc/append_link.h"
#include "client/step_buffer.h"
#include "client/transport.h"
#include "core/base/mutex.h"
#include "core/os/process_end.h"

namespace replayring {

// Calls fill the newest of a queue of chunks. A thread of the sink's own sends each chunk as one numbered append,
// and drops it when the server has acknowledged it. After a broken connection that thread asks which number the
// server has reached, and sends the rest again. It also keeps the lease alive.
class RemoteSink final : public StepSink {
 public:
  RemoteSink(std::unique_ptr<AppendLink> link, std::shared_ptr<BufferPool> pool);
  RemoteSink(const RemoteSink&) = delete;
  RemoteSink& operator=(const RemoteSink&) = delete;
  ~RemoteSink() override { StopSender(); }

  const Table& table() const override { return link_->table(); }
  const std::vector<int64_t>& envs() const override { return link_->envs(); }

  absl::Status Append(const StepInput& input, Wait& wait) override;
  absl::Status Flush(Wait& wait) override;
  absl::Status SendBuffered(Wait& wait) override;
  bool AwaitProgress(Wait& wait) override;
  absl::Status Close(Wait& wait) override;

 private:
  struct Chunk {
    StepBuffer steps;
    int64_t bytes;
    int refusals = 0;  // How often the server has had no memory for it.
  };

  enum class Task : uint8_t { kSend, kReceive, kHeartbeat, kStop };

  // The callers' side.
  absl::Status CheckWithServer(const StepInput& input, Wait& wait);
  bool HasRoom(int64_t rows, int64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status TakeProblem() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AwaitSender(Wait& wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status AwaitAcknowledged(Wait& wait) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status WithUnsent(const absl::Status& status) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendBeforeEnd(Ending ending, Wait& wait);
  void StopSender();
  absl::StatusOr<std::optional<AppendLink::Restart>> ReleaseLease(double seconds);

  // The sender's side.
  void RunSender();
  absl::Status Pump(Wait& wait);
  Task NextTask(size_t in_flight, Clock::time_point heartbeat_due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Recover(const absl::Status& cause, Wait& wait);
  void DropOldestChunk() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteRestart(const AppendLink::Restart& restart) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Acknowledge(uint64_t sequence) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::unique_ptr<AppendLink> link_;  // The sender's, until it has stopped.
  const std::shared_ptr<BufferPool> pool_;
  const int64_t row_bytes_;
  // A limiter or a queue lets calls in one by one, so each is then a chunk of its own, and few are buffered.
  const bool paced_;

  Mutex releasing_;  // A close and the end of the process may both release the lease.
  bool released_ ABSL_GUARDED_BY(releasing_) = false;
  Mutex mutex_;
  CondVar progress_;  // For callers.
  CondVar work_;      // For the sender.
  // Not yet acknowledged, oldest first. Chunk i is append number acknowledged_ + 1 + i.
  std::deque<Chunk> chunks_ ABSL_GUARDED_BY(mutex_);
  // The leading chunks that take no more rows. The sender reads those without the mutex.
  size_t sealed_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point linger_until_ ABSL_GUARDED_BY(mutex_);  // No chunk that isn't full is sent before.
  uint64_t acknowledged_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t answers_ ABSL_GUARDED_BY(mutex_) = 0;  // From the server, of any kind.
  bool heartbeat_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t buffered_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t rows_taken_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t rows_acknowledged_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t rows_stored_ ABSL_GUARDED_BY(mutex_) = 0;  // Acknowledged, and not lost since.
  int64_t rows_lost_ ABSL_GUARDED_BY(mutex_) = 0;    // In restarts, and not yet reported.
  std::optional<Clock::time_point> lost_since_ ABSL_GUARDED_BY(mutex_);
  Obstacle lost_ ABSL_GUARDED_BY(mutex_);
  std::string held_ ABSL_GUARDED_BY(mutex_);          // Why the server holds the oldest chunk back, if it has said.
  bool hold_passes_ ABSL_GUARDED_BY(mutex_) = false;  // See Obstacle::passing.
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);      // Why the sender has ended.
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> stopping_ = false;
  std::thread sender_;
  std::optional<EndTask> end_task_;
};

}  // namespace replayring
