// One checkpoint, whole.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/os/file_descriptor.h"
#include "core/request/weights.h"
#include "core/table/table_store.h"

namespace replayring {

// All that a server holds.
struct Contents {
  std::vector<std::shared_ptr<TableStore>> tables;
  std::vector<NamedWeights> weights;

  // Differs from an earlier one if anything that a checkpoint holds has changed since.
  using Revision = std::vector<uint64_t>;
  Revision revision() const;
};

// What a checkpoint gave, under the tables' present settings.
struct LoadedContents : Contents {
  bool reconfigured = false;               // Whether any table's settings differ from the saved ones.
  std::vector<std::string> left_out = {};  // Describes each part of the file that these settings have no place for.
};

// Hears how many bytes of the file are done, after each few megabytes. An error ends the work.
using OnProgress = absl::FunctionRef<absl::Status(int64_t bytes)>;
using TableMaker = absl::FunctionRef<absl::StatusOr<std::shared_ptr<TableStore>>(const Table&)>;

// Returns once it is on the disk.
absl::Status WriteCheckpoint(const Contents& contents, uint64_t run_id, const FileDescriptor& file, OnProgress progress,
                             const UnsavedRows::Patience& patience = {});

// A saved table comes back as the one of its name in `configured`, if there is one. Only damage is DataLoss.
absl::StatusOr<LoadedContents> ReadCheckpoint(const FileDescriptor& file, std::span<const Table> configured,
                                              TableMaker make, OnProgress progress);

}  // namespace replayring
