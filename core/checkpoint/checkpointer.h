#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "core/checkpoint/file.h"
#include "core/checkpoint/folder.h"
#include "core/mutex.h"
#include "core/stats.h"
#include "core/wait.h"

namespace replayring {

struct CheckpointOptions {
  std::string dir;
  double interval = 0;  // Seconds from the end of one save to the start of the next, or 0 for no timer.
  int64_t keep = 1;
};

// Restores a server, and then saves it on a thread of its own, one checkpoint at a time.
class Checkpointer {
 public:
  static absl::StatusOr<std::unique_ptr<Checkpointer>> Open(const CheckpointOptions& options, uint64_t run_id);

  Checkpointer(CheckpointFolder folder, CheckpointOptions options, uint64_t run_id)
      : folder_(std::make_unique<CheckpointFolder>(std::move(folder))), options_(std::move(options)), run_id_(run_id) {}
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { Stop(); }

  // The newest checkpoint that is whole, or nothing if there is none at all. DataLoss if all are damaged.
  absl::StatusOr<Contents> Restore(std::span<const Table> configured, TableMaker make, Wait& wait);

  void Start(std::function<absl::StatusOr<Contents>()> source);
  // Waits for a checkpoint that begins after this call, and returns its path. That goes on if the wait ends early.
  // Thread-safe.
  absl::StatusOr<std::string> Request(Wait& wait);
  // Thread-safe.
  CheckpointStats Stats();
  // Abandons a save in progress, and fails all present and future requests.
  void Stop();

  // After Stop(): saves on the calling thread, and unlocks the folder.
  absl::Status SaveLast(const Contents& contents);

 private:
  void Run(const std::function<absl::StatusOr<Contents>()>& source);
  absl::StatusOr<std::string> Save(const Contents& contents, bool abandonable);

  std::unique_ptr<CheckpointFolder> folder_;  // Null after SaveLast().
  const CheckpointOptions options_;
  const uint64_t run_id_;
  std::atomic<int64_t> written_ = 0;  // Of the save in progress.
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  CondVar changed_;
  // Saves are numbered from 1.
  int64_t wanted_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t started_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::StatusOr<std::string> result_ ABSL_GUARDED_BY(mutex_);
  CheckpointStats stats_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point saved_at_ ABSL_GUARDED_BY(mutex_) = Clock::now();

  std::thread saver_;
};

}  // namespace replayring
