#include "core/checkpoint/format2.h"

#include <limits>

#include "core/base/status.h"
#include "core/checkpoint/byte_reader.h"
#include "core/request/schema.h"
#include "core/request/settings.h"
#include "replayring/v1/checkpoint.pb.h"

namespace replayring {

namespace format2 {
namespace {

using Header = google::protobuf::Message;

absl::Status Invalid() { return DataLoss("a record's contents are not valid"); }

absl::Status WriteRecord(RecordWriter& writer, RecordKind kind, const Header& header, std::vector<Bytes> parts) {
  const std::string bytes = header.SerializeAsString();
  const uint64_t size = bytes.size();
  parts.insert(parts.begin(), {std::as_bytes(std::span(&size, 1)), std::as_bytes(std::span(bytes))});
  return writer.Write(kind, parts);
}

absl::Status TakeHeader(ByteReader& in, Header& header) {
  const Bytes bytes = in.Raw(in.Int(0, std::numeric_limits<int>::max()));
  if (!header.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return Invalid();
  const size_t whole = header.ByteSizeLong();
  header.DiscardUnknownFields();
  return header.ByteSizeLong() == whole ? absl::OkStatus() : FromLaterRelease("a setting or a section");
}

// The record has passed its checksum, so settings that this release refuses are not damage.
template <typename T>
absl::StatusOr<T> Understood(absl::StatusOr<T> settings) {
  if (settings.ok()) return settings;
  return FromLaterRelease("a setting (" + Message(settings.status()) + ")");
}

}  // namespace

absl::Status Write(RecordWriter& writer, const NamedWeights& saved) {
  v1::WeightsHeader header;
  header.set_name(saved.name);
  header.set_version(saved.weights.version);
  std::vector<Bytes> parts;
  for (const auto& [name, array] : saved.weights.arrays) {
    EncodeField(name, array.dtype(), array.shape(), *header.add_arrays());
    parts.emplace_back(array.bytes(), array.size_bytes());
  }
  return WriteRecord(writer, RecordKind::kWeights, header, std::move(parts));
}

absl::StatusOr<NamedWeights> DecodeWeights(const Record& record) {
  ByteReader in(record.body);
  v1::WeightsHeader header;
  RR_RETURN_IF_ERROR(TakeHeader(in, header));
  if (header.version() < 1 || header.version() > kHugeSize || header.arrays_size() > kMaxWeightArrays) return Invalid();
  NamedWeights saved{header.name(), {header.version(), {}}};
  for (const v1::Field& message : header.arrays()) {
    RR_ASSIGN_OR_RETURN(const Field type, Understood(DecodeField(message)));
    auto* data = const_cast<std::byte*>(in.Raw(RowBytes(type)).data());
    saved.weights.arrays.Add(type.name, Array(data, type.dtype, type.shape, {}, record.memory));
  }
  RR_RETURN_IF_ERROR(in.Finish());
  return saved;
}

absl::Status Write(RecordWriter& writer, const SavedTable& saved) {
  v1::TableHeader header;
  EncodeTable(saved.table, *header.mutable_table());
  header.set_appended(saved.counters.appended);
  header.set_sampled(saved.counters.sampled);
  header.set_stale_updates(saved.counters.stale_updates);
  header.set_limiter_inserted(saved.limiter.inserted);
  header.set_limiter_sampled(saved.limiter.sampled);
  header.mutable_dropped()->Add(saved.dropped.begin(), saved.dropped.end());
  header.mutable_owners()->Add(saved.owners.begin(), saved.owners.end());
  for (const SavedTable::Ring& ring : saved.rings) {
    header.add_oldest(ring.oldest);
    header.add_heads(ring.head);
    header.add_episode_starts(ring.episode_start);
  }
  for (const WriterProgress& progress : saved.writers) {
    v1::TableHeader::Writer& message = *header.add_writers();
    message.set_id(progress.writer_id);
    message.set_run_id(progress.run_id);
    message.set_steps(progress.steps);
  }
  return WriteRecord(writer, RecordKind::kTable, header, {});
}

absl::StatusOr<SavedTable> DecodeTable(const Record& record) {
  ByteReader in(record.body);
  v1::TableHeader header;
  RR_RETURN_IF_ERROR(TakeHeader(in, header));
  RR_RETURN_IF_ERROR(in.Finish());
  RR_ASSIGN_OR_RETURN(Table table, Understood(replayring::DecodeTable(header.table())));
  SavedTable saved{.table = std::move(table),
                   .counters = {header.appended(), header.sampled(), header.stale_updates()},
                   .limiter = {header.limiter_inserted(), header.limiter_sampled()},
                   .dropped = {header.dropped().begin(), header.dropped().end()},
                   .owners = {header.owners().begin(), header.owners().end()}};
  if (header.oldest_size() != header.heads_size() || header.episode_starts_size() != header.heads_size())
    return Invalid();
  for (int env = 0; env < header.heads_size(); ++env) {
    saved.rings.push_back({header.oldest(env), header.heads(env), header.episode_starts(env)});
  }
  for (const v1::TableHeader::Writer& writer : header.writers()) {
    saved.writers.push_back({writer.id(), writer.run_id(), writer.steps()});
  }
  return saved;
}

absl::Status Write(RecordWriter& writer, const SavedRows& saved) {
  v1::RowsHeader header;
  for (const SavedRows::Run& run : saved.runs) {
    header.add_envs(static_cast<int32_t>(run.env));
    header.add_lengths(static_cast<int32_t>(run.rows));
  }
  std::vector<Bytes> parts;
  const auto add_section = [&](Bytes bytes) -> v1::Section& {
    parts.push_back(bytes);
    v1::Section& section = *header.add_sections();
    section.set_size(std::ssize(bytes));
    return section;
  };
  for (uint32_t i = 0; i < saved.fields.size(); ++i) add_section(saved.fields[i]).set_field(i);
  add_section(saved.flags).set_flags(true);
  for (uint32_t i = 0; i < saved.samplers.size(); ++i) add_section(saved.samplers[i]).set_sampler(i);
  return WriteRecord(writer, RecordKind::kRows, header, std::move(parts));
}

absl::StatusOr<SavedRows> DecodeRows(const Record& record, const Table& table) {
  ByteReader in(record.body);
  v1::RowsHeader header;
  RR_RETURN_IF_ERROR(TakeHeader(in, header));
  if (header.envs_size() != header.lengths_size()) return Invalid();
  SavedRows saved{{}, std::vector<Bytes>(table.fields.size()), {}, std::vector<Bytes>(table.samplers.size())};
  int64_t rows = 0;
  for (int i = 0; i < header.envs_size(); ++i) {
    const auto [env, count] = saved.runs.emplace_back(SavedRows::Run{header.envs(i), header.lengths(i)});
    rows += count;
    if (env < 0 || env >= table.num_envs || count < 1 || rows > kMaxRows) return Invalid();
  }
  for (const v1::Section& section : header.sections()) {
    const Bytes bytes = in.Raw(section.size());
    if (section.has_field() && section.field() < saved.fields.size()) saved.fields[section.field()] = bytes;
    if (section.has_flags()) saved.flags = bytes;
    if (section.has_sampler() && section.sampler() < saved.samplers.size()) saved.samplers[section.sampler()] = bytes;
  }
  RR_RETURN_IF_ERROR(in.Finish());

  bool whole = std::ssize(saved.flags) == rows;
  for (size_t i = 0; i < saved.fields.size(); ++i) {
    whole &= std::ssize(saved.fields[i]) == SizeProduct(rows, RowBytes(table.fields[i]));
  }
  for (const Bytes state : saved.samplers) whole &= state.size() == rows * sizeof(double);
  if (!whole) return Invalid();
  return saved;
}

}  // namespace format2

}  // namespace replayring
