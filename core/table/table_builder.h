#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/table/saved_table.h"

namespace replayring {

// DataLoss unless the counters and rings of a table, whose settings are valid, are ones that it could have had.
absl::Status CheckSavedTable(const SavedTable& saved);
// Whether a table that was saved as `saved` can come back as `wanted`.
absl::Status CheckRestorable(const Table& saved, const Table& wanted);

// Fills a new table, which nothing else uses yet, by appending a checkpoint's rows to it. No index is ever saved, and
// so the table's capacity and samplers may differ from the saved ones. What doesn't add up is DataLoss.
class TableBuilder {
 public:
  // `saved` has passed CheckSavedTable().
  TableBuilder(std::shared_ptr<TableState> table, SavedTable saved);

  const Table& saved_table() const { return saved_.table; }
  // The sizes of the rows' blocks match their runs.
  absl::Status Add(const SavedRows& rows);
  // Describes each part of the saved table that the present settings have no place for.
  absl::StatusOr<std::vector<std::string>> Finish();

 private:
  struct Ring {
    int64_t next_step;   // With which the ring goes on in the file.
    int64_t first_kept;  // The oldest step that fits the capacity.
    int64_t episode_start;
  };

  void StartRing(int64_t env);
  absl::Status WriteFields(const SavedRows& rows);
  void AddRun(const SavedRows& rows, const SavedRows::Run& run, int64_t first_row);
  std::vector<std::string> DescribeLostSamplers() const;

  const std::shared_ptr<TableState> state_;
  const Table& table_;
  const SavedTable saved_;
  std::vector<size_t> saved_fields_;                   // For each of the table's.
  std::vector<std::optional<size_t>> saved_samplers_;  // Likewise: one of the same name and kind.
  std::vector<Ring> rings_;
};

}  // namespace replayring
