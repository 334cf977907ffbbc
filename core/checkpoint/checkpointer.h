#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/base/wait.h"
#include "core/checkpoint/file.h"
#include "core/checkpoint/folder.h"
#include "core/request/stats.h"

namespace replayring {

struct CheckpointOptions {
  std::optional<std::string> dir = {};
  double interval = 0;  // Seconds from the end of one save to the start of the next, or 0 for no timer.
  int64_t keep = 1;
  std::optional<std::string> restore = {};                   // The name or path of the checkpoint to start from.
  Clock::duration patience = UnsavedRows::Patience().limit;  // For a disk that takes nothing while writers wait.
};

// Saves a server on a thread of its own, one checkpoint at a time.
class Checkpointer {
 public:
  using Source = std::function<absl::StatusOr<Contents>()>;

  // A checkpoint, and the state of the server that it holds.
  struct Saved {
    std::filesystem::path path;
    Contents::Revision revision;
  };

  static absl::StatusOr<std::unique_ptr<Checkpointer>> Open(const std::string& dir, const CheckpointOptions& options,
                                                            uint64_t run_id);

  Checkpointer(CheckpointFolder folder, CheckpointOptions options, uint64_t run_id)
      : folder_(std::make_unique<CheckpointFolder>(std::move(folder))), options_(std::move(options)), run_id_(run_id) {}
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;
  ~Checkpointer() { Stop(); }

  // Only before Start().
  CheckpointFolder& folder() { return *folder_; }
  // The timer and SaveLast() save nothing while the server is still as in `newest`.
  void Start(Source source, std::optional<Saved> newest);

  // Waits for a checkpoint that begins after this call, and returns its path. That goes on if the wait ends early.
  // An empty name asks for a numbered one. Thread-safe.
  absl::StatusOr<std::string> Request(const std::string& name, Wait& wait);
  // Thread-safe.
  CheckpointStats Stats();

  // Abandons a save in progress, and fails all present and future requests.
  void Stop();
  // After Stop(): saves on the calling thread, and unlocks the folder. It doesn't throw.
  absl::Status SaveLast(absl::FunctionRef<Contents()> source);

 private:
  // One save, shared by the calls that asked for its name before it began.
  struct Job {
    std::string name;
    bool started = false;
    std::optional<absl::StatusOr<std::string>> result = {};
  };

  void Run(const Source& source);
  // Without a job, the save is the timer's.
  absl::StatusOr<std::string> SaveFrom(const Source& source, const Job* job);
  bool IsSaved(const Contents& contents) const;
  absl::StatusOr<std::string> Save(const Contents& contents, const std::string& name, bool abandonable);

  std::unique_ptr<CheckpointFolder> folder_;  // Null after SaveLast().
  const CheckpointOptions options_;
  const uint64_t run_id_;
  std::optional<Saved> newest_;                              // Used by the thread that saves.
  std::atomic<int64_t> written_ = 0;                         // Of the save in progress.
  const UnsavedRows::Patience patience_{options_.patience};  // Its flag is that of the save in progress.
  std::atomic<bool> stopping_ = false;

  Mutex mutex_;
  CondVar changed_;
  std::deque<std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);  // Those that have not started.
  CheckpointStats stats_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point saved_at_ ABSL_GUARDED_BY(mutex_) = Clock::now();

  std::thread saver_;
};

}  // namespace replayring
