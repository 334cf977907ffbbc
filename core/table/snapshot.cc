#include "core/table/snapshot.h"

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/device/cuda/gpu.h"

namespace replayring {

namespace {

// An update may wait for the copy of one chunk, which takes about a millisecond.
constexpr int64_t kChunkBytes = int64_t{4} << 20;
// With many rings a chunk has only some of them, as shorter runs would be slow to copy.
constexpr int64_t kLeastRunBytes = int64_t{16} << 10;

int64_t SavedRowBytes(const Table& table) {
  return RowBytes(table) + 1 + std::ssize(table.samplers) * int64_t{sizeof(double)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Snapshot>> Snapshot::Take(std::shared_ptr<TableState> table, uint64_t run_id,
                                                         UnsavedRows::Patience patience) {
  auto snapshot = std::make_unique<Snapshot>(std::move(table), std::move(patience));
  RR_RETURN_IF_ERROR(snapshot->Cut(run_id));
  RR_RETURN_IF_ERROR(snapshot->AllocateBlocks());
  return snapshot;
}

Snapshot::Snapshot(std::shared_ptr<TableState> table, UnsavedRows::Patience patience)
    : state_(std::move(table)),
      saved_{state_->table},
      unsaved_(state_->contents.storage().shape(), std::move(patience)) {}

Snapshot::~Snapshot() {
  const MutexLock lock(state_->mutex);
  if (state_->unsaved == &unsaved_) state_->unsaved = nullptr;
  state_->waiters.Wake();
}

absl::Status Snapshot::Cut(uint64_t run_id) {
  TableState& state = *state_;
  const Table& table = state.table;
  saved_.rings.resize(table.num_envs);
  unfinished_.reserve(table.num_envs);
  // A table that is closed to requests can still be saved.
  TurnWaiter waiter(Turn::Use::kRead, state.turns, state.failure);
  Wait wait(Wait::kEndless);

  const MutexLock lock(state.mutex);
  RR_RETURN_IF_ERROR(state.waiters.Await(waiter, wait));
  const absl::Cleanup wake = [&] { state.waiters.Wake(); };
  if (state.unsaved != nullptr) return FailedPrecondition("{} is already being saved", Label(table));
  saved_.counters = state.counters;
  saved_.limiter = state.flow.limiter().counts();
  saved_.writers = state.leases.Progress(run_id);
  saved_.owners = state.leases.RemoteOwners();
  for (size_t i = 0; i < table.samplers.size(); ++i) {
    saved_.dropped.push_back(state.contents.selector(i).dropped());
    state.contents.selector(i).BeginSave();
  }
  const EpisodeIndex& episodes = state.contents.episodes();
  for (int64_t env = 0; env < table.num_envs; ++env) {
    const RingExtent& ring = episodes.rings()[env];
    saved_.rings[env] = {ring.oldest, ring.head, episodes.OldestEpisodeStart(env)};
    unsaved_[env] = {ring.oldest, ring.head};
    if (ring.oldest < ring.head) unfinished_.push_back(env);
  }
  chunk_rows_ = std::min(episodes.steps(), std::max<int64_t>(1, kChunkBytes / SavedRowBytes(table)));
  state.unsaved = &unsaved_;
  return absl::OkStatus();
}

absl::Status Snapshot::AllocateBlocks() {
  if (chunk_rows_ == 0) return absl::OkStatus();
  std::vector<ArrayType> types;
  types.reserve(saved_.table.fields.size() + 1 + saved_.table.samplers.size());
  for (const Field& field : saved_.table.fields) types.push_back({DType::kUInt8, {chunk_rows_, RowBytes(field)}});
  types.push_back({DType::kUInt8, {chunk_rows_, 1}});
  types.insert(types.end(), saved_.table.samplers.size(), {DType::kFloat64, {chunk_rows_}});
  const auto allocate = [gpu = state_->contents.storage().gpu()](int64_t bytes) -> absl::StatusOr<Buffer> {
    if (gpu == nullptr) return MapPages(bytes, /*huge=*/bytes >= kHugePage);
    RR_ASSIGN_OR_RETURN(const std::shared_ptr<GpuBlock> block, gpu->pinned().Acquire(bytes));
    return Buffer(block, block->data());
  };
  RR_ASSIGN_OR_RETURN(blocks_, AllocateArrays(types, allocate));
  return absl::OkStatus();
}

void Snapshot::ChooseRuns(SavedRows& rows, AppendPlan& plan) {
  const Table& table = saved_.table;
  const int64_t run_rows =
      std::max({chunk_rows_ / std::ssize(unfinished_), kLeastRunBytes / SavedRowBytes(table), int64_t{1}});
  for (int64_t total = 0; next_ < unfinished_.size() && total < chunk_rows_; ++next_) {
    const int64_t env = unfinished_[next_];
    const auto [begin, end] = unsaved_[env];
    const int64_t count = std::min({end - begin, run_rows, chunk_rows_ - total});
    rows.runs.push_back({env, count});
    plan.AddRuns(env, begin, total, count, state_->contents.storage().ring());
    for (size_t i = 0; i < table.samplers.size(); ++i) {
      double* const block = blocks_[table.fields.size() + 1 + i].data<double>();
      state_->contents.selector(i).SaveRows(env, begin, std::span(block + total, count));
    }
    total += count;
  }
}

absl::StatusOr<std::optional<SavedRows>> Snapshot::Next() {
  TableState& state = *state_;
  if (next_ == unfinished_.size()) {
    next_ = 0;
    std::erase_if(unfinished_, [this](int64_t env) { return unsaved_[env].begin == unsaved_[env].end; });
    if (unfinished_.empty()) return std::nullopt;
  }

  SavedRows rows;
  AppendPlan plan;
  TurnWaiter waiter(Turn::Use::kRead, state.turns, state.failure);
  Wait wait(Wait::kEndless);
  {
    const MutexLock lock(state.mutex);
    RR_RETURN_IF_ERROR(state.waiters.Await(waiter, wait));
    const absl::Cleanup wake = [&] { state.waiters.Wake(); };
    if (unsaved_.gave_up()) return unsaved_.patience().Error();
    ChooseRuns(rows, plan);
    state.turns.Start(waiter.turn);
  }
  Event copied;
  {
    const absl::Cleanup end_turn = [&] {
      const MutexLock lock(state.mutex);
      for (const SavedRows::Run& run : rows.runs) unsaved_[run.env].begin += run.rows;
      unsaved_.NoteProgress();
      state.turns.End(waiter.turn);
      state.waiters.Wake();
    };
    RR_ASSIGN_OR_RETURN(copied, state.contents.storage().Read(plan.runs, blocks_));
  }
  if (copied != nullptr) RR_RETURN_IF_ERROR(copied->Await());
  if (unsaved_.gave_up()) return unsaved_.patience().Error();

  const int64_t total = int64_t{plan.runs.back().first_row} + plan.runs.back().rows;
  const auto block = [&](size_t i) { return SavedRows::Bytes(blocks_[i].bytes(), total * blocks_[i].strides()[0]); };
  const size_t fields = saved_.table.fields.size();
  for (size_t i = 0; i < fields; ++i) rows.fields.push_back(block(i));
  rows.flags = block(fields);
  for (size_t i = fields + 1; i < blocks_.size(); ++i) rows.samplers.push_back(block(i));
  return rows;
}

}  // namespace replayring
