// Writes and reads the records of format 2: a protobuf header, and then raw bytes. Decoding trusts nothing.
#pragma once

#include "core/checkpoint/records.h"
#include "core/request/weights.h"
#include "core/table/saved_table.h"

namespace replayring {

namespace format2 {

absl::Status Write(RecordWriter& writer, const NamedWeights& saved);
absl::Status Write(RecordWriter& writer, const SavedTable& saved);
absl::Status Write(RecordWriter& writer, const SavedRows& saved);

// The arrays refer to the record's memory, and keep it alive.
absl::StatusOr<NamedWeights> DecodeWeights(const Record& record);
absl::StatusOr<SavedTable> DecodeTable(const Record& record);
// The result refers to the record's memory.
absl::StatusOr<SavedRows> DecodeRows(const Record& record, const Table& table);

}  // namespace format2

}  // namespace replayring
