#pragma once

#include <memory>
#include <optional>

#include "core/table/saved_table.h"

namespace replayring {

// Hands out a table as it was at one instant, while the table goes on being used. Used by one thread.
//
// The rows come oldest first, a few megabytes at a time and round-robin over the rings. So the snapshot stays ahead of
// the writers, who wait if they catch up with it. It needs no copy of the table, and clearing or deleting the table
// doesn't disturb it. Updates are not held back: a row has its values and its priority from when its turn came.
class Snapshot {
 public:
  // `run_id` is the server's. A table has one snapshot at a time.
  static absl::StatusOr<std::unique_ptr<Snapshot>> Take(std::shared_ptr<TableState> table, uint64_t run_id,
                                                        UnsavedRows::Patience patience);
  Snapshot(std::shared_ptr<TableState> table, UnsavedRows::Patience patience);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot();

  const SavedTable& table() const { return saved_; }
  // The next rows, which are valid until the next call, or none after the last.
  absl::StatusOr<std::optional<SavedRows>> Next();

 private:
  absl::Status Cut(uint64_t run_id);
  absl::Status AllocateBlocks();
  // Chooses the next runs, and copies what the samplers know of them.
  void ChooseRuns(SavedRows& rows, AppendPlan& plan);

  const std::shared_ptr<TableState> state_;
  SavedTable saved_;
  UnsavedRows unsaved_;
  int64_t chunk_rows_ = 0;
  std::vector<Array> blocks_;        // For one chunk: each field, the flags, and each sampler.
  std::vector<int64_t> unfinished_;  // The rings that had unsaved rows when this round began.
  size_t next_ = 0;                  // Among those.
};

}  // namespace replayring
