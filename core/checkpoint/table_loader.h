#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/saved.h"
#include "core/table/table_store.h"

namespace replayring {

// Whether a table that was saved as `saved` can come back as `wanted`.
absl::Status CheckRestorable(const Table& saved, const Table& wanted);

// Fills a new table, which nothing else uses yet, from its records. Its configuration may differ from the saved one.
//
// The rows come newest first, and go straight to their places. The indexes are then made as if they had been appended.
class TableLoader {
 public:
  TableLoader(SavedTable saved, std::shared_ptr<TableStore> store);

  const Table& saved_table() const { return saved_.table; }

  absl::Status Load(const SavedRows& rows);
  // Describes each part of the saved table that the present settings have no place for.
  std::vector<std::string> Finish();

 private:
  struct Ring {
    int64_t read_from;  // The oldest step that the file has had so far.
    int64_t kept_from;  // The oldest that also fits the capacity.
    int64_t episode_start;
  };

  // Returns how many of the run's first rows don't fit.
  absl::StatusOr<int64_t> Extend(const SavedRows::Run& run, Bytes flags);
  std::vector<std::string> DescribeLostSamplers() const;
  void Reindex(int64_t env) ABSL_EXCLUSIVE_LOCKS_REQUIRED(store_->mutex_);

  const SavedTable saved_;
  const std::shared_ptr<TableStore> store_;
  const Table& table_;
  std::vector<size_t> saved_fields_;                   // For each of the table's.
  std::vector<std::optional<size_t>> saved_samplers_;  // Likewise: one of the same name and kind.
  std::vector<Ring> rings_;
};

}  // namespace replayring
