#include "core/checkpoint/format1.h"

#include "core/base/status.h"
#include "core/checkpoint/byte_reader.h"
#include "core/request/schema.h"

namespace replayring {

namespace format1 {
namespace {

// Enums are stored by their values, which therefore never change.
static_assert(static_cast<int>(DType::kFloat64) == 12 && static_cast<int>(Boundary::kPad) == 2 &&
              static_cast<int>(OnFull::kDrop) == 1 && static_cast<int>(SampleUnit::kSteps) == 1);

Field TakeField(ByteReader& in) {
  Field field{in.Text(), in.Choice(DType::kFloat64)};
  const std::vector<int64_t> shape = in.Ints(kMaxRank);
  field.shape.assign(shape.begin(), shape.end());
  return field;
}

Sampler TakeSampler(ByteReader& in) {
  std::string name = in.Text();
  if (in.Int(0, 1) == 1) {
    return {std::move(name), Queue{in.Int(), in.Int(), in.Choice(Boundary::kPad), in.Int(), in.Choice(OnFull::kDrop)}};
  }
  const auto optional = [&] {
    const int64_t value = in.Int();
    return value != 0 ? std::optional(value) : std::nullopt;
  };
  return {std::move(name),
          Prioritized{optional(), optional(), in.Choice(Boundary::kPad), in.Int(), in.Int(), in.Real()}};
}

Table TakeTable(ByteReader& in) {
  Table table{in.Text(), {}};
  for (int64_t left = in.Count(kMaxFields); left > 0; --left) table.fields.push_back(TakeField(in));
  table.num_envs = in.Int();
  table.capacity = in.Int();
  table.device = in.Text();
  table.min_steps = in.Int();
  for (int64_t left = in.Count(kMaxSamplers); left > 0; --left) table.samplers.push_back(TakeSampler(in));
  if (in.Int(0, 1) == 1) table.limiter = SamplesPerInsert{in.Real(), in.Choice(SampleUnit::kSteps), in.Real()};
  return table;
}

struct Run {
  int64_t env;
  int64_t first_step;
  int64_t rows;
  int64_t episode_start;
};

std::vector<Run> TakeRuns(ByteReader& in, const Table& table) {
  std::vector<Run> runs(in.Count(table.num_envs));
  for (int64_t rows = 0; Run& run : runs) {
    run = {in.Int(0, table.num_envs - 1), in.Int(), in.Int(1, kMaxRows - rows), in.Int()};
    rows += run.rows;
  }
  return runs;
}

}  // namespace

absl::StatusOr<NamedWeights> DecodeWeights(const Record& record) {
  ByteReader in(record.body);
  NamedWeights saved{in.Text(), {in.Int(1), {}}};
  std::vector<Field> types(in.Count(kMaxWeightArrays));
  for (Field& type : types) type = TakeField(in);
  for (const Field& type : types) {
    auto* data = const_cast<std::byte*>(in.Raw(RowBytes(type)).data());
    saved.weights.arrays.Add(type.name, Array(data, type.dtype, type.shape, {}, record.memory));
  }
  RR_RETURN_IF_ERROR(in.Finish());
  return saved;
}

absl::StatusOr<SavedTable> DecodeTable(const Record& record) {
  ByteReader in(record.body);
  SavedTable saved{TakeTable(in), {in.Int(), in.Int(), in.Int()}, {in.Int(), in.Int()}, in.Ints(kMaxSamplers)};
  for (const int64_t head : in.Ints(kMaxEnvs)) saved.rings.push_back({head, head, head});
  saved.writers.resize(in.Count(2 * kMaxEnvs));
  for (WriterProgress& progress : saved.writers) progress = {in.Bits(), in.Bits(), in.Int()};
  saved.owners.resize(saved.rings.size());
  for (uint64_t& owner : saved.owners) owner = in.Bits();
  RR_RETURN_IF_ERROR(in.Finish());
  if (const absl::Status status = saved.table.Validate(); !status.ok()) return DataLoss("{}", Message(status));
  return saved;
}

absl::StatusOr<std::vector<RecordReader>> FindRows(RecordReader& records, BufferPool& pool, SavedTable& saved,
                                                   absl::FunctionRef<absl::Status()> after_record) {
  std::vector<RecordReader> found;
  for (;;) {
    const RecordReader before = records;
    RR_ASSIGN_OR_RETURN(const Record record, records.Next(pool));
    if (record.kind != RecordKind::kRows) {
      records = before;
      std::ranges::reverse(found);
      return found;
    }
    found.push_back(before);
    ByteReader in(record.body);
    for (const Run& run : TakeRuns(in, saved.table)) {
      if (run.env >= std::ssize(saved.rings) || run.first_step + run.rows != saved.rings[run.env].oldest) {
        return DataLoss("{}: the steps of environment {} don't follow each other", Label(saved.table), run.env);
      }
      saved.rings[run.env].oldest = run.first_step;
      saved.rings[run.env].episode_start = run.episode_start;
    }
    RR_RETURN_IF_ERROR(after_record());
  }
}

absl::StatusOr<SavedRows> DecodeRows(const Record& record, const Table& table) {
  ByteReader in(record.body);
  SavedRows saved;
  int64_t rows = 0;
  for (const Run& run : TakeRuns(in, table)) {
    saved.runs.push_back({run.env, run.rows});
    rows += run.rows;
  }
  for (const Field& field : table.fields) saved.fields.push_back(in.Raw(SizeProduct(rows, RowBytes(field))));
  saved.flags = in.Raw(rows);
  for (size_t i = 0; i < table.samplers.size(); ++i) saved.samplers.push_back(in.Raw(rows * int64_t{sizeof(double)}));
  RR_RETURN_IF_ERROR(in.Finish());
  return saved;
}

}  // namespace format1

}  // namespace replayring
