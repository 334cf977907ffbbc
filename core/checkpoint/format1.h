// Reads the records of format 1. Decoding trusts nothing, and fails with DataLoss.
#pragma once

#include <vector>

#include "core/checkpoint/records.h"
#include "core/request/weights.h"
#include "core/table/saved_table.h"

namespace replayring {

namespace format1 {

// The arrays refer to the record's memory, and keep it alive.
absl::StatusOr<NamedWeights> DecodeWeights(const Record& record);
// Its rings are empty until FindRows() has seen the table's rows.
absl::StatusOr<SavedTable> DecodeTable(const Record& record);

// This format has a table's rows newest first. So this goes over all of them, and leaves `records` after the last. It
// extends the rings, and returns a reader for each record of rows, oldest first. `after_record` can end it.
absl::StatusOr<std::vector<RecordReader>> FindRows(RecordReader& records, BufferPool& pool, SavedTable& saved,
                                                   absl::FunctionRef<absl::Status()> after_record);
// The result refers to the record's memory.
absl::StatusOr<SavedRows> DecodeRows(const Record& record, const Table& table);

}  // namespace format1

}  // namespace replayring
