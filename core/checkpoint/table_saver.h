#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/checkpoint/saved.h"
#include "core/table/table_store.h"

namespace replayring {

// Writes a table while it is in use.
//
// It notes the heads, and then copies briefly pinned chunks, newest first and round-robin over the rings, until it
// meets each ring's oldest step. What it saves of a ring is thus all that came before the head and had not been
// overwritten when its turn came.
class TableSaver {
 public:
  TableSaver(TableStore& store, BufferPool& pool) : store_(store), table_(store.table()), pool_(pool) {}

  // `after_record` can end it.
  absl::Status Save(uint64_t run_id, RecordWriter& writer, absl::FunctionRef<absl::Status()> after_record);

 private:
  absl::StatusOr<SavedTable> Snapshot(uint64_t run_id);
  absl::Status SaveChunk(std::span<const int64_t> envs, int64_t length, RecordWriter& writer);
  // Up to `length` rows of each ring, from before those that are saved. Also copies their samplers' state.
  void ChooseRuns(std::span<const int64_t> envs, int64_t length, std::span<const Array> samplers, SavedRows& saved)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(store_.mutex_);

  TableStore& store_;
  const Table& table_;
  BufferPool& pool_;
  std::vector<int64_t> saved_from_;  // By ring; 0 once there is no more.
  int64_t unsaved_ = 0;
};

}  // namespace replayring
