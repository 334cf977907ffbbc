// What the records of a checkpoint say, and their encoding. Decoding trusts nothing, and fails with DataLoss.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/checkpoint/records.h"
#include "core/request/weights.h"
#include "core/table/leases.h"
#include "core/table/limiter.h"
#include "replayring/table.h"

namespace replayring {

// A table at the moment when its saving began.
struct SavedTable {
  Table table;
  int64_t appended = 0;
  int64_t sampled = 0;
  int64_t stale_updates = 0;
  Limiter::Counts limiter = {};
  std::vector<int64_t> dropped = {};  // By sampler.
  std::vector<int64_t> heads = {};    // By environment.
  std::vector<WriterProgress> writers = {};
  std::vector<uint64_t> owners = {};  // By environment: a remote writer, or 0.
};

// Some steps of the table before it in the file. Each run ends where its ring's previous one began, or at the head.
struct SavedRows {
  struct Run {
    int64_t env;
    int64_t first_step;
    int64_t rows;
    int64_t episode_start;  // Of the first step, whether that is still stored or not.
  };

  std::vector<Run> runs;
  // Each has the rows of all runs, in order and at any alignment.
  std::vector<Bytes> fields = {};
  Bytes flags = {};
  std::vector<Bytes> samplers = {};  // A double a row: see SamplerIndex::SaveRows.
};

absl::Status WriteRecord(RecordWriter& writer, const SavedTable& saved);
absl::Status WriteRecord(RecordWriter& writer, const SavedRows& saved);
absl::Status WriteRecord(RecordWriter& writer, const NamedWeights& saved);

absl::StatusOr<SavedTable> DecodeSavedTable(const Record& record);
// These two refer to the record's memory, and the weights keep it alive.
absl::StatusOr<SavedRows> DecodeSavedRows(const Record& record, const Table& table);
absl::StatusOr<NamedWeights> DecodeSavedWeights(const Record& record);

}  // namespace replayring
