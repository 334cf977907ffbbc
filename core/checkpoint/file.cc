#include "core/checkpoint/file.h"

#include <algorithm>
#include <optional>
#include <set>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/checkpoint/table_loader.h"
#include "core/checkpoint/table_saver.h"

namespace replayring {
namespace {

class ContentsReader {
 public:
  ContentsReader(std::span<const Table> configured, TableMaker make) : configured_(configured), make_(make) {}

  absl::Status Take(const Record& record) {
    if (record.kind == RecordKind::kRows) {
      if (!loader_) return DataLoss("it has steps that belong to no table");
      RR_ASSIGN_OR_RETURN(const SavedRows rows, DecodeSavedRows(record, loader_->saved_table()));
      return loader_->Load(rows);
    }
    if (loader_) std::ranges::move(loader_->Finish(), std::back_inserter(contents_.left_out));
    loader_.reset();
    if (record.kind == RecordKind::kTable) return BeginTable(record);
    if (record.kind == RecordKind::kEnd) return absl::OkStatus();
    RR_ASSIGN_OR_RETURN(contents_.weights.emplace_back(), DecodeSavedWeights(record));
    return Claim(record.kind, contents_.weights.back().name, std::ssize(contents_.weights), kMaxWeightSets);
  }

  LoadedContents& contents() { return contents_; }

 private:
  absl::Status BeginTable(const Record& record) {
    RR_ASSIGN_OR_RETURN(SavedTable saved, DecodeSavedTable(record));
    RR_RETURN_IF_ERROR(Claim(record.kind, saved.table.name, std::ssize(contents_.tables) + 1, kMaxTables));
    const auto given = std::ranges::find(configured_, saved.table.name, &Table::name);
    const Table& wanted = given != configured_.end() ? *given : saved.table;
    RR_RETURN_IF_ERROR(CheckRestorable(saved.table, wanted));
    contents_.reconfigured |= !DescribeDifference(saved.table, wanted).empty();
    RR_ASSIGN_OR_RETURN(contents_.tables.emplace_back(), make_(wanted));
    loader_.emplace(std::move(saved), contents_.tables.back());
    return absl::OkStatus();
  }

  absl::Status Claim(RecordKind kind, const std::string& name, int64_t count, int64_t most) {
    if (count > most) return DataLoss("it has more tables or weights than a server can");
    return names_.emplace(kind, name).second ? absl::OkStatus() : DataLoss("it has {} twice", Quote(name));
  }

  const std::span<const Table> configured_;
  const TableMaker make_;
  LoadedContents contents_;
  std::optional<TableLoader> loader_;
  std::set<std::pair<RecordKind, std::string>> names_;
};

}  // namespace

Contents::Revision Contents::revision() const {
  Revision revision;
  for (const std::shared_ptr<TableStore>& store : tables)
    revision.insert(revision.end(), {store->id(), store->changes()});
  for (const NamedWeights& each : weights) revision.push_back(each.weights.version);
  return revision;
}

absl::Status WriteCheckpoint(const Contents& contents, uint64_t run_id, const FileDescriptor& file,
                             OnProgress progress) {
  RecordWriter writer(file);
  const auto report = [&] { return progress(writer.position()); };
  for (const NamedWeights& weights : contents.weights) {
    RR_RETURN_IF_ERROR(WriteRecord(writer, weights));
    RR_RETURN_IF_ERROR(report());
  }
  const std::shared_ptr<BufferPool> pool = BufferPool::Create();
  for (const std::shared_ptr<TableStore>& store : contents.tables) {
    RR_RETURN_IF_ERROR(TableSaver(*store, *pool).Save(run_id, writer, report));
  }
  RR_RETURN_IF_ERROR(writer.Finish());
  return report();
}

absl::StatusOr<LoadedContents> ReadCheckpoint(const FileDescriptor& file, std::span<const Table> configured,
                                              TableMaker make, OnProgress progress) {
  RecordReader records(file);
  ContentsReader reader(configured, make);
  const std::shared_ptr<BufferPool> pool = BufferPool::Create();
  for (;;) {
    RR_ASSIGN_OR_RETURN(const Record record, records.Next(*pool));
    RR_RETURN_IF_ERROR(reader.Take(record));
    RR_RETURN_IF_ERROR(progress(records.position()));
    if (record.kind == RecordKind::kEnd) return std::move(reader.contents());
  }
}

}  // namespace replayring
