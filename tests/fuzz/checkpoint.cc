// Bytes as a checkpoint: the whole file, or records that are given the right checksums.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/status.h"
#include "core/checkpoint/file.h"
#include "core/checkpoint/records.h"
#include "tests/fuzz/fixture.h"
#include "tests/fuzz/input.h"

namespace replayring::fuzz {
namespace {

// A part of any other kind is a record of that kind.
constexpr uint8_t kWholeFile = 64;
constexpr uint8_t kReconfigure = 65;  // The tables come back with other capacities and samplers.
constexpr uint8_t kFormat1 = 66;      // The records are those of that format.

absl::Status IgnoreProgress(int64_t /*bytes*/) { return absl::OkStatus(); }

FileDescriptor MemoryFile() { return FileDescriptor(memfd_create("checkpoint", MFD_CLOEXEC)); }

FileDescriptor Save(const Contents& contents) {
  FileDescriptor file = MemoryFile();
  RR_CHECK(WriteCheckpoint(contents, 1, file, IgnoreProgress).ok());
  return file;
}

absl::StatusOr<Contents> Load(const FileDescriptor& file, std::span<const Table> configured) {
  const std::shared_ptr<Database> database = EmptyDatabase();
  const auto make = [&](const Table& table) -> absl::StatusOr<std::shared_ptr<TableStore>> {
    static const std::shared_ptr<Executor> kExecutor = MakeTbbExecutor(1);
    return TableStore::Create(table, database->budget(), kExecutor);
  };
  return ReadCheckpoint(file, configured, make, IgnoreProgress);
}

std::vector<Table> Reconfigured() {
  std::vector<Table> tables = SmallTables();
  tables[0].samplers = {tables[1].samplers[0], tables[2].samplers[0]};
  tables[1].capacity = 5;
  tables[1].samplers[1].kind = Prioritized{.length = 2, .alpha = 1};
  tables[2].capacity = 7;
  tables[2].samplers[1].kind = Queue{.length = 4, .period = 3};
  return tables;
}

FileDescriptor FileOf(const std::vector<Part>& parts) {
  FileDescriptor file = MemoryFile();
  RecordWriter writer(file, std::ranges::count(parts, kFormat1, &Part::kind) > 0 ? 1 : kCheckpointVersion);
  for (const auto& [kind, body] : parts) {
    if (kind == kWholeFile) {
      RR_CHECK(write(file.get(), body.data(), body.size()) == std::ssize(body));
      return file;
    }
    if (kind == kReconfigure || kind == kFormat1) continue;
    RR_CHECK(writer.Write(static_cast<RecordKind>(kind), std::array{std::as_bytes(std::span(body))}).ok());
  }
  RR_CHECK(writer.Finish().ok());
  return file;
}

bool RunCheckpoint(std::string_view input) {
  const std::vector<Part> parts = Split(input);
  const bool reconfigure = std::ranges::count(parts, kReconfigure, &Part::kind) > 0;
  const absl::StatusOr<Contents> contents = Load(FileOf(parts), reconfigure ? Reconfigured() : std::vector<Table>());
  if (!contents.ok()) return false;
  RR_CHECK(Load(Save(*contents), {}).ok());
  for (const NamedWeights& saved : contents->weights) {
    for (const auto& [name, array] : saved.weights.arrays) ReadAll(array);
  }
  for (const std::shared_ptr<TableStore>& store : contents->tables) {
    SampleAll(*store);
    if (AppendSteps(*store).ok()) SampleAll(*store);
  }
  return true;
}

std::vector<Part> RecordsOf(const FileDescriptor& file) {
  std::vector<Part> parts;
  const std::shared_ptr<BufferPool> pool = BufferPool::Create();
  for (RecordReader reader(file);;) {
    const Record record = reader.Next(*pool).value();
    if (record.kind == RecordKind::kEnd) return parts;
    parts.push_back(
        {static_cast<uint8_t>(record.kind), {reinterpret_cast<const char*>(record.body.data()), record.body.size()}});
  }
}

std::vector<std::string> CheckpointSeeds() {
  const std::shared_ptr<Database> database = FilledDatabase();
  std::vector<Contents> all = {{{}, database->weights().All()}};
  for (const Table& table : SmallTables()) all.push_back({{database->Find(table.name).value()}, {}});
  SampleAll(*all.back().tables[0]);
  RR_CHECK(AppendSteps(*all[2].tables[0]).ok());

  const FileDescriptor old(open(RR_FORMAT_1_CHECKPOINT, O_RDONLY | O_CLOEXEC));
  std::vector<std::string> seeds = {Join(RecordsOf(old)) + Join({{kFormat1, ""}})};
  for (const Contents& contents : all) {
    const FileDescriptor file = Save(contents);
    std::string bytes(lseek(file.get(), 0, SEEK_END), '\0');
    RR_CHECK(pread(file.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
    const std::string records = Join(RecordsOf(file));
    seeds.insert(seeds.end(), {Join({{kWholeFile, bytes}}), records, records + Join({{kReconfigure, ""}})});
  }
  return seeds;
}

}  // namespace

Target CheckpointTarget() { return {"checkpoint", RunCheckpoint, CheckpointSeeds, MutateNumbers}; }

}  // namespace replayring::fuzz
