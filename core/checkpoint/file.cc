#include "core/checkpoint/file.h"

#include <set>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/checkpoint/format1.h"
#include "core/checkpoint/format2.h"
#include "core/request/describe.h"
#include "core/table/snapshot.h"
#include "core/table/table_builder.h"

namespace replayring {

namespace {

class ContentsReader {
 public:
  ContentsReader(const FileDescriptor& file, std::span<const Table> configured, TableMaker make, OnProgress progress)
      : records_(file), configured_(configured), make_(make), progress_(progress) {}

  absl::StatusOr<LoadedContents> Read() && {
    for (;;) {
      RR_ASSIGN_OR_RETURN(const Record record, records_.Next(*pool_));
      if (record.kind != RecordKind::kRows) RR_RETURN_IF_ERROR(FinishTable());
      if (record.kind == RecordKind::kWeights) RR_RETURN_IF_ERROR(TakeWeights(record));
      if (record.kind == RecordKind::kTable) RR_RETURN_IF_ERROR(TakeTable(record));
      if (record.kind == RecordKind::kRows) RR_RETURN_IF_ERROR(TakeRows(record));
      RR_RETURN_IF_ERROR(Report());
      if (record.kind == RecordKind::kEnd) return std::move(contents_);
    }
  }

 private:
  absl::Status Report() const { return progress_(records_.position()); }

  absl::Status TakeWeights(const Record& record) {
    RR_ASSIGN_OR_RETURN(NamedWeights saved,
                        (record.version == 1 ? format1::DecodeWeights : format2::DecodeWeights)(record));
    const absl::Status valid = CheckWeights(saved.name, saved.weights.arrays);
    if (!valid.ok()) return DataLoss("{}", Message(valid));
    RR_RETURN_IF_ERROR(Claim(record.kind, saved.name, std::ssize(contents_.weights), kMaxWeightSets));
    contents_.weights.push_back(std::move(saved));
    return absl::OkStatus();
  }

  absl::Status TakeTable(const Record& record) {
    RR_ASSIGN_OR_RETURN(SavedTable saved, (record.version == 1 ? format1::DecodeTable : format2::DecodeTable)(record));
    RR_RETURN_IF_ERROR(Claim(record.kind, saved.table.name, std::ssize(contents_.tables), kMaxTables));
    const auto given = std::ranges::find(configured_, saved.table.name, &Table::name);
    const Table& wanted = given != configured_.end() ? *given : saved.table;
    RR_RETURN_IF_ERROR(CheckRestorable(saved.table, wanted));
    contents_.reconfigured |= !DescribeDifference(saved.table, wanted).empty();
    RR_ASSIGN_OR_RETURN(const std::shared_ptr<TableStore> store, make_(wanted));
    contents_.tables.push_back(store);

    std::vector<RecordReader> rows_out_of_order;
    if (record.version == 1) {
      RR_ASSIGN_OR_RETURN(rows_out_of_order, format1::FindRows(records_, *pool_, saved, [this] { return Report(); }));
    }
    RR_RETURN_IF_ERROR(CheckSavedTable(saved));
    builder_ = store->Restore(std::move(saved));
    for (RecordReader& place : rows_out_of_order) {
      RR_ASSIGN_OR_RETURN(const Record rows, place.Next(*pool_));
      RR_RETURN_IF_ERROR(TakeRows(rows));
      RR_RETURN_IF_ERROR(Report());
    }
    return absl::OkStatus();
  }

  absl::Status TakeRows(const Record& record) {
    if (builder_ == nullptr) return DataLoss("it has steps that belong to no table");
    RR_ASSIGN_OR_RETURN(const SavedRows rows, (record.version == 1 ? format1::DecodeRows : format2::DecodeRows)(
                                                  record, builder_->saved_table()));
    return builder_->Add(rows);
  }

  absl::Status FinishTable() {
    if (builder_ == nullptr) return absl::OkStatus();
    RR_ASSIGN_OR_RETURN(std::vector<std::string> left_out, std::exchange(builder_, nullptr)->Finish());
    std::ranges::move(left_out, std::back_inserter(contents_.left_out));
    return absl::OkStatus();
  }

  absl::Status Claim(RecordKind kind, const std::string& name, int64_t so_far, int64_t most) {
    if (so_far == most) return DataLoss("it has more tables or weights than a server can");
    return names_.emplace(kind, name).second ? absl::OkStatus() : DataLoss("it has {} twice", Quote(name));
  }

  RecordReader records_;
  const std::span<const Table> configured_;
  const TableMaker make_;
  const OnProgress progress_;
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Create(/*most_idle_bytes=*/int64_t{16} << 20);
  LoadedContents contents_;
  std::unique_ptr<TableBuilder> builder_;
  std::set<std::pair<RecordKind, std::string>> names_;
};

absl::Status WriteTable(Snapshot& snapshot, RecordWriter& writer, OnProgress progress) {
  RR_RETURN_IF_ERROR(format2::Write(writer, snapshot.table()));
  for (;;) {
    RR_ASSIGN_OR_RETURN(const std::optional<SavedRows> rows, snapshot.Next());
    if (!rows) return absl::OkStatus();
    RR_RETURN_IF_ERROR(format2::Write(writer, *rows));
    RR_RETURN_IF_ERROR(progress(writer.position()));
  }
}

}  // namespace

Contents::Revision Contents::revision() const {
  Revision revision;
  for (const std::shared_ptr<TableStore>& store : tables)
    revision.insert(revision.end(), {store->id(), store->changes()});
  for (const NamedWeights& each : weights) revision.push_back(each.weights.version);
  return revision;
}

absl::Status WriteCheckpoint(const Contents& contents, uint64_t run_id, const FileDescriptor& file, OnProgress progress,
                             const UnsavedRows::Patience& patience) {
  RecordWriter writer(file);
  for (const NamedWeights& weights : contents.weights) {
    RR_RETURN_IF_ERROR(format2::Write(writer, weights));
    RR_RETURN_IF_ERROR(progress(writer.position()));
  }
  for (const std::shared_ptr<TableStore>& store : contents.tables) {
    RR_ASSIGN_OR_RETURN(const std::unique_ptr<Snapshot> snapshot, store->TakeSnapshot(run_id, patience));
    RR_RETURN_IF_ERROR(WriteTable(*snapshot, writer, progress));
  }
  RR_RETURN_IF_ERROR(writer.Finish());
  return progress(writer.position());
}

absl::StatusOr<LoadedContents> ReadCheckpoint(const FileDescriptor& file, std::span<const Table> configured,
                                              TableMaker make, OnProgress progress) {
  return ContentsReader(file, configured, make, progress).Read();
}

}  // namespace replayring
