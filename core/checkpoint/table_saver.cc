#include "core/checkpoint/table_saver.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/cuda/gpu.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// An append may wait for the copy of one chunk, which takes about a millisecond.
constexpr int64_t kChunkBytes = int64_t{4} << 20;
// With many rings a chunk has only some of them, as shorter runs would be slow to copy.
constexpr int64_t kLeastRunBytes = int64_t{64} << 10;

// `padded` has `length` rows for each run. Moves the rows that count together.
Bytes Compact(const Array& padded, std::span<const SavedRows::Run> runs, int64_t length) {
  const int64_t row_bytes = padded.strides()[0];
  std::byte* to = padded.bytes();
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::byte* from = padded.bytes() + i * length * row_bytes;
    if (from != to) std::memmove(to, from, runs[i].rows * row_bytes);
    to += runs[i].rows * row_bytes;
  }
  return {padded.bytes(), to};
}

// Queues all copies but the last, which is that of the flags. A kernel would need device memory, and a learner in the
// same process may have taken it all.
absl::StatusOr<Event> DownloadFields(const GatherPlan& plan, Gpu& gpu, GpuStream stream) {
  for (const GatherPlan::Copy& copy : std::span(plan.copies).first(plan.copies.size() - 1)) {
    for (size_t run = 0; run < plan.envs.size() && copy.step_stride > 0; ++run) {
      std::byte* to = copy.out + run * copy.slice_stride;
      int64_t position = plan.starts[run] % plan.capacity;
      for (int64_t left = plan.valid_rows[run]; left > 0; position = 0) {
        const int64_t rows = std::min(left, plan.capacity - position);
        RR_RETURN_IF_ERROR(gpu.Copy(stream, Gpu::Direction::kToHost, to, copy.from.Row(plan.envs[run], position),
                                    rows * copy.step_stride));
        to += rows * copy.step_stride;
        left -= rows;
      }
    }
  }
  return gpu.Record(stream);
}

}  // namespace

absl::StatusOr<SavedTable> TableSaver::Snapshot(uint64_t run_id) {
  SavedTable saved{table_};
  saved.heads.resize(table_.num_envs);
  const MutexLock lock(store_.mutex_);
  saved.appended = store_.appended_;
  saved.sampled = store_.sampled_;
  saved.stale_updates = store_.stale_updates_;
  saved.limiter = store_.gate_.limiter().counts();
  for (const auto& sampler : store_.samplers_) saved.dropped.push_back(sampler->dropped());
  std::ranges::transform(store_.index_.rings(), saved.heads.begin(), &RingExtent::head);
  saved.writers = store_.leases_.Progress(run_id);
  saved.owners = store_.leases_.RemoteOwners();
  unsaved_ = store_.index_.steps();
  RR_RETURN_IF_ERROR(store_.failure_);
  return saved;
}

absl::Status TableSaver::Save(uint64_t run_id, RecordWriter& writer, absl::FunctionRef<absl::Status()> after_record) {
  RR_ASSIGN_OR_RETURN(SavedTable saved, Snapshot(run_id));
  RR_RETURN_IF_ERROR(WriteRecord(writer, saved));
  saved_from_ = std::move(saved.heads);
  const int64_t stored = unsaved_;

  const int64_t row_bytes = RowBytes(table_) + 1 + std::ssize(table_.samplers) * int64_t{sizeof(double)};
  std::vector<int64_t> envs(table_.num_envs);
  std::iota(envs.begin(), envs.end(), 0);
  for (;;) {
    std::erase_if(envs, [&](int64_t env) { return saved_from_[env] == 0; });
    if (envs.empty()) break;
    const int64_t run_bytes = std::max(kChunkBytes / std::ssize(envs), kLeastRunBytes);
    const int64_t length = std::clamp<int64_t>(run_bytes / row_bytes, 1, table_.capacity);
    const size_t per_chunk = std::max<int64_t>(1, kChunkBytes / (length * row_bytes));
    for (size_t first = 0; first < envs.size(); first += per_chunk) {
      RR_RETURN_IF_ERROR(
          SaveChunk(std::span(envs).subspan(first, std::min(per_chunk, envs.size() - first)), length, writer));
      RR_RETURN_IF_ERROR(after_record());
    }
  }
  if (unsaved_ > stored / 10) {
    LogWarning(fmt::format("{}: the checkpoint lacks the oldest {} of {}, which were overwritten while it was written",
                           Label(table_), unsaved_, Count(stored, "step")));
  }
  return absl::OkStatus();
}

void TableSaver::ChooseRuns(std::span<const int64_t> envs, int64_t length, std::span<const Array> samplers,
                            SavedRows& saved) {
  int64_t total = 0;
  for (const int64_t env : envs) {
    const int64_t oldest = store_.index_.rings()[env].oldest;
    const int64_t first = std::max(oldest, saved_from_[env] - length);
    const int64_t rows = saved_from_[env] - first;
    saved_from_[env] = first > oldest ? first : 0;
    if (rows <= 0) continue;
    saved.runs.push_back({env, first, rows, store_.index_.EpisodeStart(env, first)});
    for (size_t i = 0; i < samplers.size(); ++i) {
      store_.samplers_[i]->SaveRows(env, first, std::span(samplers[i].data<double>() + total, rows));
    }
    total += rows;
  }
  unsaved_ -= total;
  for (const Array& state : samplers) saved.samplers.emplace_back(state.bytes(), total * sizeof(double));
}

absl::Status TableSaver::SaveChunk(std::span<const int64_t> envs, int64_t length, RecordWriter& writer) {
  const Rings& rings = store_.rings_;
  const size_t fields = table_.fields.size();
  const int64_t room = std::ssize(envs) * length;
  std::vector<ArrayType> types;
  types.reserve(fields);
  for (const Field& field : table_.fields) types.push_back({DType::kUInt8, {room, RowBytes(field)}});
  types.push_back({DType::kUInt8, {room, 1}});
  types.insert(types.end(), table_.samplers.size(), {DType::kFloat64, {room}});
  const auto allocate = [&](int64_t bytes) -> absl::StatusOr<Buffer> {
    if (rings.gpu() == nullptr) return pool_.Acquire(bytes);
    RR_ASSIGN_OR_RETURN(const std::shared_ptr<GpuBlock> block, rings.gpu()->pinned().Acquire(bytes));
    return Buffer(block, block->data());
  };
  RR_ASSIGN_OR_RETURN(const std::vector<Array> columns, AllocateArrays(types, allocate));
  SavedRows saved;
  std::vector<int64_t> chosen;
  std::vector<int64_t> starts;
  std::vector<int32_t> rows;
  Pin pin(table_.num_envs, /*history=*/0);
  {
    const MutexLock lock(store_.mutex_);
    store_.AwaitTurn().IgnoreError();  // A table that is closed to requests can still be saved.
    RR_RETURN_IF_ERROR(store_.failure_);
    ChooseRuns(envs, length, std::span(columns).subspan(fields + 1), saved);
    if (saved.runs.empty()) return absl::OkStatus();
    for (const SavedRows::Run& run : saved.runs) {
      chosen.push_back(run.env);
      starts.push_back(run.first_step);
      rows.push_back(static_cast<int32_t>(run.rows));
    }
    pin.Hold(chosen, starts);
    store_.pins_.push_back(&pin);
  }
  length = std::ranges::max(rows);
  Event downloaded;
  {
    const absl::Cleanup unpin = [&] { store_.Unpin(&pin); };
    GatherPlan plan{table_.capacity, length, chosen, starts, rows};
    for (size_t i = 0; i <= fields; ++i) {
      const ColumnView& column = i < fields ? rings.field(i) : rings.flags();
      plan.copies.push_back({column, columns[i].bytes(), length * column.row_bytes, column.row_bytes});
    }
    if (rings.gpu() != nullptr) {
      RR_ASSIGN_OR_RETURN(downloaded, DownloadFields(plan, *rings.gpu(), store_.kernels_->stream()));
      plan.copies = {plan.copies.back()};
    }
    RunGather(plan, *store_.executor_);
  }
  if (downloaded != nullptr) RR_RETURN_IF_ERROR(downloaded->Await());
  for (size_t i = 0; i < fields; ++i) saved.fields.push_back(Compact(columns[i], saved.runs, length));
  saved.flags = Compact(columns[fields], saved.runs, length);
  return WriteRecord(writer, saved);
}

}  // namespace replayring
