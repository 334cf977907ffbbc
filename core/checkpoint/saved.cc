#include "core/checkpoint/saved.h"

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// Enums are stored by their values, which therefore never change.
static_assert(static_cast<int>(DType::kFloat64) == 12 && static_cast<int>(Boundary::kPad) == 2 &&
              static_cast<int>(OnFull::kDrop) == 1 && static_cast<int>(SampleUnit::kSteps) == 1);

void PutField(ByteWriter& out, const std::string& name, DType dtype, const Shape& shape) {
  out.Text(name);
  out.Int(static_cast<int64_t>(dtype));
  out.Ints(shape);
}

Field TakeField(ByteReader& in) {
  Field field{in.Text(), in.Choice(DType::kFloat64)};
  const std::vector<int64_t> shape = in.Ints(kMaxRank);
  field.shape.assign(shape.begin(), shape.end());
  return field;
}

void PutSampler(ByteWriter& out, const Sampler& sampler) {
  out.Text(sampler.name);
  out.Int(static_cast<int64_t>(sampler.kind.index()));
  if (const auto* queue = std::get_if<Queue>(&sampler.kind)) {
    for (const int64_t value : {queue->length, queue->period, static_cast<int64_t>(queue->boundary), queue->history,
                                static_cast<int64_t>(queue->on_full)}) {
      out.Int(value);
    }
    return;
  }
  const auto& per = std::get<Prioritized>(sampler.kind);
  for (const int64_t value :
       {per.length.value_or(0), per.n_step.value_or(0), static_cast<int64_t>(per.boundary), per.period, per.history}) {
    out.Int(value);
  }
  out.Real(per.alpha);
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

void PutTable(ByteWriter& out, const Table& table) {
  out.Text(table.name);
  out.Int(std::ssize(table.fields));
  for (const Field& field : table.fields) PutField(out, field.name, field.dtype, field.shape);
  out.Int(table.num_envs);
  out.Int(table.capacity);
  out.Text(table.device);
  out.Int(table.min_steps);
  out.Int(std::ssize(table.samplers));
  for (const Sampler& sampler : table.samplers) PutSampler(out, sampler);
  out.Int(table.limiter ? 1 : 0);
  if (!table.limiter) return;
  out.Real(table.limiter->ratio);
  out.Int(static_cast<int64_t>(table.limiter->unit));
  out.Real(table.limiter->tolerance);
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

absl::Status AsDamage(const absl::Status& status) { return status.ok() ? status : DataLoss("{}", Message(status)); }

}  // namespace

absl::Status WriteRecord(RecordWriter& writer, const SavedTable& saved) {
  ByteWriter out;
  PutTable(out, saved.table);
  for (const int64_t count :
       {saved.appended, saved.sampled, saved.stale_updates, saved.limiter.inserted, saved.limiter.sampled}) {
    out.Int(count);
  }
  out.Ints(saved.dropped);
  out.Ints(saved.heads);
  out.Int(std::ssize(saved.writers));
  for (const WriterProgress& progress : saved.writers) {
    out.Int(static_cast<int64_t>(progress.writer_id));
    out.Int(static_cast<int64_t>(progress.run_id));
    out.Int(progress.steps);
  }
  for (const uint64_t owner : saved.owners) out.Int(static_cast<int64_t>(owner));
  return writer.Write(RecordKind::kTable, std::array{out.bytes()});
}

absl::StatusOr<SavedTable> DecodeSavedTable(const Record& record) {
  ByteReader in(record.body);
  SavedTable saved{TakeTable(in),         in.Int(),         in.Int(), in.Int(), {in.Int(), in.Int()},
                   in.Ints(kMaxSamplers), in.Ints(kMaxEnvs)};
  saved.writers.resize(in.Count(2 * kMaxEnvs));
  for (WriterProgress& progress : saved.writers) progress = {in.Bits(), in.Bits(), in.Int()};
  saved.owners.resize(saved.heads.size());
  for (uint64_t& owner : saved.owners) owner = in.Bits();
  RR_RETURN_IF_ERROR(in.Finish());
  RR_RETURN_IF_ERROR(AsDamage(saved.table.Validate()));
  if (std::ssize(saved.heads) != saved.table.num_envs || saved.dropped.size() != saved.table.samplers.size()) {
    return DataLoss("{}: its counters don't match its configuration", Label(saved.table));
  }
  return saved;
}

absl::Status WriteRecord(RecordWriter& writer, const SavedRows& saved) {
  ByteWriter out;
  out.Int(std::ssize(saved.runs));
  for (const SavedRows::Run& run : saved.runs) {
    for (const int64_t value : {run.env, run.first_step, run.rows, run.episode_start}) out.Int(value);
  }
  std::vector<Bytes> parts = {out.bytes()};
  parts.insert(parts.end(), saved.fields.begin(), saved.fields.end());
  parts.push_back(saved.flags);
  parts.insert(parts.end(), saved.samplers.begin(), saved.samplers.end());
  return writer.Write(RecordKind::kRows, parts);
}

absl::StatusOr<SavedRows> DecodeSavedRows(const Record& record, const Table& table) {
  ByteReader in(record.body);
  SavedRows saved{std::vector<SavedRows::Run>(in.Count(table.num_envs))};
  int64_t rows = 0;
  for (SavedRows::Run& run : saved.runs) {
    run = {in.Int(0, table.num_envs - 1), in.Int(), in.Int(1, kMaxRows - rows), 0};
    run.episode_start = in.Int(0, run.first_step);
    rows += run.rows;
  }
  for (const Field& field : table.fields) saved.fields.push_back(in.Raw(SizeProduct(rows, RowBytes(field))));
  saved.flags = in.Raw(rows);
  for (size_t i = 0; i < table.samplers.size(); ++i) saved.samplers.push_back(in.Raw(rows * int64_t{sizeof(double)}));
  RR_RETURN_IF_ERROR(in.Finish());
  return saved;
}

absl::Status WriteRecord(RecordWriter& writer, const NamedWeights& saved) {
  ByteWriter out;
  out.Text(saved.name);
  out.Int(saved.weights.version);
  out.Int(std::ssize(saved.weights.arrays));
  std::vector<Bytes> parts(1);
  for (const auto& [name, array] : saved.weights.arrays) {
    PutField(out, name, array.dtype(), array.shape());
    parts.emplace_back(array.bytes(), array.size_bytes());
  }
  parts[0] = out.bytes();
  return writer.Write(RecordKind::kWeights, parts);
}

absl::StatusOr<NamedWeights> DecodeSavedWeights(const Record& record) {
  ByteReader in(record.body);
  NamedWeights saved{in.Text(), {in.Int(1), {}}};
  std::vector<Field> types(in.Count(kMaxWeightArrays));
  for (Field& type : types) type = TakeField(in);
  for (const Field& type : types) {
    auto* data = const_cast<std::byte*>(in.Raw(RowBytes(type)).data());
    saved.weights.arrays.Add(type.name, Array(data, type.dtype, type.shape, {}, record.memory));
  }
  RR_RETURN_IF_ERROR(in.Finish());
  RR_RETURN_IF_ERROR(AsDamage(CheckWeights(saved.name, saved.weights.arrays)));
  return saved;
}

}  // namespace replayring
