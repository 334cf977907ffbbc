// The newest version of each published set of arrays.
#pragma once

#include <cstdint>
#include <deque>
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

  // Keeps `arrays`, which must own their memory, and returns their version. A retry that brings the `request_id` of
  // a recent call gets that call's version and changes nothing. 0 is no id. The version skips to `least_version`.
  absl::StatusOr<int64_t> Publish(std::string_view name, Arrays arrays, uint64_t request_id, int64_t least_version = 0);
  // `from_other_run` says that the caller got version `newer_than` from another run of the server. If this run doesn't
  // count on from there, its numbers say nothing about which is newer, and the caller gets the newest that it has.
  absl::StatusOr<WeightSet> Fetch(std::string_view name, int64_t newer_than, Wait& wait, bool from_other_run = false);

  std::vector<NamedWeights> All() const;
  // These two are for the start of a server, in this order. Restore is for a name that has nothing yet.
  absl::Status Restore(NamedWeights saved);
  void CountOnFrom(std::unique_ptr<VersionFile> record);

  // Fails all present and future requests with `reason`, and hands over all that it has.
  std::vector<NamedWeights> Close(const absl::Status& reason);

 private:
  struct Entry {
    WeightSet newest;
    int64_t bytes = 0;
    Reservation reservation;
    std::deque<std::pair<uint64_t, int64_t>> requests;  // The latest ids and their versions, newest first.
  };

  int64_t Inherited(std::string_view name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<NamedWeights> AllLocked() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<MemoryBudget> budget_;
  Mutex publishing_;  // Taken first. It is held while a version goes to the disk, which fetches don't wait for.
  std::unique_ptr<VersionFile> record_ ABSL_GUARDED_BY(publishing_);
  mutable Mutex mutex_;
  VersionFile::Versions inherited_ ABSL_GUARDED_BY(mutex_);  // The last that earlier runs are known to have given.
  CondVar published_;
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Entry, std::less<>> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace replayring
