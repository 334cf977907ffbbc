#include "core/table/table_builder.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/describe.h"
#include "core/request/sampler_rules.h"
#include "core/request/step_flags.h"

namespace replayring {

absl::Status CheckSavedTable(const SavedTable& saved) {
  const Table& table = saved.table;
  // No count or step number comes near this bound, and sums of a few cannot overflow.
  const auto is_count = [](int64_t value) { return value >= 0 && value <= kHugeSize; };
  const auto is_ring = [&](const SavedTable::Ring& ring) {
    return std::ranges::is_sorted(std::array{int64_t{0}, ring.episode_start, ring.oldest, ring.head, kHugeSize}) &&
           ring.head - ring.oldest <= table.capacity;
  };
  const std::array counts = {saved.counters.appended, saved.counters.sampled, saved.counters.stale_updates,
                             saved.limiter.inserted, saved.limiter.sampled};
  const bool valid = std::ssize(saved.rings) == table.num_envs && std::ssize(saved.owners) == table.num_envs &&
                     saved.dropped.size() == table.samplers.size() && std::ranges::all_of(saved.rings, is_ring) &&
                     std::ranges::all_of(counts, is_count) && std::ranges::all_of(saved.dropped, is_count) &&
                     std::ranges::all_of(saved.writers, is_count, &WriterProgress::steps);
  return valid ? absl::OkStatus() : DataLoss("{}: its counters don't match its configuration", Label(table));
}

absl::Status CheckRestorable(const Table& saved, const Table& wanted) {
  Table comparable = wanted;
  comparable.fields = saved.fields;
  comparable.num_envs = saved.num_envs;
  const std::string difference = DescribeDifference(comparable, wanted);
  if (difference.empty()) return absl::OkStatus();
  return FailedPrecondition(
      "{} was saved in another form: {}; configure it as it was, or use another name or checkpoint_dir", Label(wanted),
      difference);
}

TableBuilder::TableBuilder(std::shared_ptr<TableState> table, SavedTable saved)
    : state_(std::move(table)), table_(state_->table), saved_(std::move(saved)) {
  const Table& before = saved_.table;
  for (const Field& field : table_.fields) {
    saved_fields_.push_back(std::ranges::find(before.fields, field) - before.fields.begin());
  }
  for (const Sampler& sampler : table_.samplers) {
    const auto same = std::ranges::find_if(before.samplers, [&](const Sampler& other) {
      return other.name == sampler.name && other.kind.index() == sampler.kind.index();
    });
    saved_samplers_.emplace_back();
    if (same != before.samplers.end()) saved_samplers_.back() = same - before.samplers.begin();
  }

  rings_.reserve(table_.num_envs);
  for (int64_t env = 0; const SavedTable::Ring& ring : saved_.rings) {
    const int64_t first_kept = std::max(ring.oldest, ring.head - table_.capacity);
    rings_.push_back({ring.oldest, first_kept, ring.episode_start});
    state_->contents.StartAt(env++, first_kept, ring.episode_start);
  }
  for (size_t i = 0; i < saved_samplers_.size(); ++i) {
    const std::optional<size_t> same = saved_samplers_[i];
    state_->contents.selector(i).BeginLoad(same ? &before.samplers[*same] : nullptr, same ? saved_.dropped[*same] : 0);
  }
}

absl::Status TableBuilder::Add(const SavedRows& rows) {
  RR_RETURN_IF_ERROR(WriteFields(rows));
  for (int64_t first_row = 0; const SavedRows::Run& run : rows.runs) {
    AddRun(rows, run, first_row);
    first_row += run.rows;
  }
  return absl::OkStatus();
}

absl::Status TableBuilder::WriteFields(const SavedRows& rows) {
  Storage& storage = state_->contents.storage();
  AppendPlan plan;
  std::set<int64_t> seen;
  for (int64_t first_row = 0; const auto [env, count] : rows.runs) {
    const Ring& ring = rings_[env];
    if (!seen.insert(env).second || count > saved_.rings[env].head - ring.next_step) {
      return DataLoss("{}: the steps of environment {} don't follow each other", Label(table_), env);
    }
    const int64_t skipped = std::clamp<int64_t>(ring.first_kept - ring.next_step, 0, count);
    plan.AddRuns(env, ring.next_step + skipped, first_row + skipped, count - skipped, storage.ring());
    first_row += count;
  }
  std::vector<Array> fields;
  std::vector<const Array*> inputs;
  fields.reserve(saved_fields_.size());
  for (const size_t field : saved_fields_) {
    const SavedRows::Bytes bytes = rows.fields[field];
    inputs.push_back(
        &fields.emplace_back(Array::Of(reinterpret_cast<const uint8_t*>(bytes.data()), {std::ssize(bytes)})));
  }
  RR_ASSIGN_OR_RETURN(const std::unique_ptr<Launch> launch, storage.PrepareWrite(inputs, std::ssize(rows.runs)));
  bool device_failed = false;  // Any error ends the restore.
  return storage.Write(inputs, plan, *launch, device_failed);
}

void TableBuilder::AddRun(const SavedRows& rows, const SavedRows::Run& run, int64_t first_row) {
  Ring& ring = rings_[run.env];
  const int64_t first_step = std::exchange(ring.next_step, ring.next_step + run.rows);
  for (size_t i = 0; i < saved_samplers_.size(); ++i) {
    const std::optional<size_t> same = saved_samplers_[i];
    if (!same) continue;
    std::vector<double> aligned(run.rows);
    std::memcpy(aligned.data(), &rows.samplers[*same][first_row * sizeof(double)], run.rows * sizeof(double));
    state_->contents.selector(i).LoadRows(run.env, first_step, aligned);
  }

  // Only the ends of episodes are taken from the file. The other bits follow from them, as the kernels rely on.
  std::vector<uint8_t> ends(run.rows);
  std::ranges::transform(rows.flags.subspan(first_row, run.rows), ends.begin(), [](std::byte saved) {
    const auto flags = static_cast<uint8_t>(saved);
    return (flags & kStepLast) != 0 ? flags & (kStepLast | kStepTerminal | kStepInterrupted) : 0;
  });
  const int64_t skipped = std::clamp<int64_t>(ring.first_kept - first_step, 0, run.rows);
  for (int64_t row = 0; row < skipped; ++row) {
    if (ends[row] != 0) ring.episode_start = first_step + row + 1;
  }
  if (skipped == run.rows) return;
  if (first_step + skipped == ring.first_kept) StartRing(run.env);
  const auto env = static_cast<int32_t>(run.env);
  const auto kept = static_cast<int32_t>(run.rows - skipped);
  state_->contents.Add({{&env, 1}, {&kept, 1}, Array::Of(ends.data() + skipped, {kept}), {}}, {});
}

void TableBuilder::StartRing(int64_t env) {
  state_->contents.StartAt(env, rings_[env].first_kept, rings_[env].episode_start);
  for (size_t i = 0; i < table_.samplers.size(); ++i) state_->contents.selector(i).StartRing(env);
}

std::vector<std::string> TableBuilder::DescribeLostSamplers() const {
  std::vector<std::string> lost;
  for (size_t i = 0; i < saved_.table.samplers.size(); ++i) {
    const Sampler& before = saved_.table.samplers[i];
    const auto heir = std::ranges::find(saved_samplers_, std::optional(i));
    if (heir == saved_samplers_.end()) {
      lost.push_back(Label(table_, before) + " is no longer configured");
      continue;
    }
    // A priority is stored as priority^alpha, and a queue's slices are not those of a queue with other settings.
    const Sampler& now = table_.samplers[heir - saved_samplers_.begin()];
    const auto* prioritized = std::get_if<Prioritized>(&now.kind);
    if (prioritized == nullptr && StartRule::Of(now) != StartRule::Of(before)) {
      lost.push_back(Label(table_, before) + " queues other slices than it did");
    } else if (prioritized != nullptr && prioritized->alpha == 0 && std::get<Prioritized>(before.kind).alpha != 0) {
      lost.push_back(Label(table_, before) + " keeps no priorities with an alpha of 0");
    }
  }
  return lost;
}

absl::StatusOr<std::vector<std::string>> TableBuilder::Finish() {
  TableState& state = *state_;
  int64_t left_out = 0;
  for (int64_t env = 0; env < table_.num_envs; ++env) {
    const SavedTable::Ring& saved = saved_.rings[env];
    if (rings_[env].next_step != saved.head) return DataLoss("{}: environment {} lacks steps", Label(table_), env);
    left_out += rings_[env].first_kept - saved.oldest;
    if (saved.oldest < saved.head) continue;
    rings_[env].episode_start = saved.head;  // An episode that has no stored row has no row to interrupt either.
    StartRing(env);
  }
  for (size_t i = 0; i < table_.samplers.size(); ++i) state.contents.selector(i).EndLoad();
  for (int64_t env = 0; env < table_.num_envs; ++env) state.contents.Interrupt(env);

  state.counters = state.restored = saved_.counters;
  state.restored_dropped = state.contents.dropped();
  state.flow.limiter().Restore(saved_.limiter, saved_.table, state.contents.episodes().steps());
  for (const WriterProgress& progress : saved_.writers) state.leases.Remember(progress);
  state.leases.Expect(saved_.owners);

  std::vector<std::string> lost = DescribeLostSamplers();
  if (left_out > 0) {
    lost.push_back(fmt::format("{}: the oldest {} of the checkpoint don't fit the capacity of {}", Label(table_),
                               Count(left_out, "step"), table_.capacity));
  }
  return lost;
}

}  // namespace replayring
