// One checkpoint, whole.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/file_descriptor.h"
#include "core/table_store.h"
#include "core/weight_store.h"

namespace replayring {

// All that a server holds.
struct Contents {
  std::vector<std::shared_ptr<TableStore>> tables;
  std::vector<NamedWeights> weights;
};

// Hears how many bytes of the file are done, after each few megabytes. An error ends the work.
using OnProgress = absl::FunctionRef<absl::Status(int64_t bytes)>;
using TableMaker = absl::FunctionRef<absl::StatusOr<std::shared_ptr<TableStore>>(const Table&)>;

// Returns once it is on the disk.
absl::Status WriteCheckpoint(const Contents& contents, uint64_t run_id, const FileDescriptor& file,
                             OnProgress progress);

// A saved table comes back as the one of its name in `configured`, if there is one. Only damage is DataLoss.
absl::StatusOr<Contents> ReadCheckpoint(const FileDescriptor& file, std::span<const Table> configured, TableMaker make,
                                        OnProgress progress);

}  // namespace replayring
