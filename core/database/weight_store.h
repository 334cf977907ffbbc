// The newest version of each published set of arrays.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/mutex.h"
#include "core/base/wait.h"
#include "core/checkpoint/version_file.h"
#include "core/memory/memory_budget.h"
#include "core/request/weights.h"
#include "replayring/array.h"

namespace replayring {

// Thread-safe.
class WeightStore {
 public:
  explicit WeightStore(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}

  // Keeps `arrays` and returns their version, which is at least `least_version`. They must own their memory, and are
  // charged as one block from BufferPool::AcquireExact(). A retry that brings the `request_id` of a recent call gets
  // that call's version and changes nothing. An id of 0 matches no call.
  absl::StatusOr<int64_t> Publish(std::string_view name, Arrays arrays, uint64_t request_id, int64_t least_version = 0);
  // `from_other_run` says that the caller got version `newer_than` from another run of the server. If this run doesn't
  // count on from there, its numbers say nothing about which is newer, and the caller gets the newest that it has.
  absl::StatusOr<WeightSet> Fetch(std::string_view name, int64_t newer_than, Wait& wait, bool from_other_run = false);

  std::vector<NamedWeights> All() const;
  // Takes weights from a checkpoint while the server starts. Their name must be new.
  absl::Status Restore(NamedWeights saved);
  // From now on, versions go on from those in the file, and are written there. Call it after Restore().
  void CountOnFrom(std::unique_ptr<VersionFile> record);

  // Fails all present and future requests with `reason`, but keeps the weights for a last checkpoint. Neither this nor
  // Clear() allocates.
  void Close(const absl::Status& reason);
  void Clear();

 private:
  struct Entry {
    WeightSet newest;
    int64_t bytes = 0;
    Reservation reservation;
    std::array<std::pair<uint64_t, int64_t>, 64> requests = {};  // The latest ids and their versions, newest first.
  };

  // Returns the last version that an earlier run is known to have given to this name, or 0.
  int64_t Inherited(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<MemoryBudget> budget_;
  // This is locked before `mutex_`. It stays locked while a version is written to the disk, so that fetches go on.
  Mutex publishing_;
  std::unique_ptr<VersionFile> record_ ABSL_GUARDED_BY(publishing_);
  mutable Mutex mutex_;
  VersionFile::Versions inherited_ ABSL_GUARDED_BY(mutex_);
  CondVar published_;
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
