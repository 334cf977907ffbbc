#include "core/checkpoint/table_loader.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {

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

TableLoader::TableLoader(SavedTable saved, std::shared_ptr<TableStore> store)
    : saved_(std::move(saved)), store_(std::move(store)), table_(store_->table()) {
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
  for (const int64_t head : saved_.heads) rings_.push_back({head, head, head});

  const MutexLock lock(store_->mutex_);
  for (int64_t env = 0; env < table_.num_envs; ++env) store_->index_.StartAt(env, saved_.heads[env], saved_.heads[env]);
  for (size_t i = 0; i < saved_samplers_.size(); ++i) {
    const std::optional<size_t> same = saved_samplers_[i];
    store_->samplers_[i]->BeginLoad(same ? &before.samplers[*same] : nullptr, same ? saved_.dropped[*same] : 0);
  }
}

absl::StatusOr<int64_t> TableLoader::Extend(const SavedRows::Run& run, Bytes flags) {
  Ring& ring = rings_[run.env];
  const int64_t head = saved_.heads[run.env];
  if (run.first_step + run.rows != ring.read_from || head - run.first_step > saved_.table.capacity) {
    return DataLoss("{}: the steps of environment {} don't follow each other", Label(table_), run.env);
  }
  ring.read_from = run.first_step;
  const int64_t skipped = std::clamp<int64_t>(head - table_.capacity - run.first_step, 0, run.rows);
  if (skipped == run.rows) return skipped;
  ring.kept_from = run.first_step + skipped;
  ring.episode_start = run.episode_start;
  for (int64_t row = 0; row < skipped; ++row) {
    if ((static_cast<uint8_t>(flags[row]) & kStepLast) != 0) ring.episode_start = run.first_step + row + 1;
  }
  return skipped;
}

absl::Status TableLoader::Load(const SavedRows& rows) {
  const Rings& rings = store_->rings_;
  std::vector<Array> fields;
  std::vector<const Array*> inputs;
  fields.reserve(saved_fields_.size());
  AppendPlan plan;
  for (size_t i = 0; i < saved_fields_.size(); ++i) {
    const Bytes bytes = rows.fields[saved_fields_[i]];
    inputs.push_back(
        &fields.emplace_back(Array::Of(reinterpret_cast<const uint8_t*>(bytes.data()), {std::ssize(bytes)})));
    plan.copies.push_back({bytes.data(), rings.field(i)});
  }
  RR_ASSIGN_OR_RETURN(
      const std::unique_ptr<Launch> launch,
      store_->kernels_->Prepare({.inputs = inputs, .copies = std::ssize(inputs), .runs = 2 * std::ssize(rows.runs)}));

  const MutexLock lock(store_->mutex_);
  int64_t first_row = 0;
  for (const SavedRows::Run& run : rows.runs) {
    RR_ASSIGN_OR_RETURN(const int64_t skipped, Extend(run, rows.flags.subspan(first_row, run.rows)));
    plan.AddRuns(run.env, run.first_step + skipped, first_row + skipped, run.rows - skipped, table_.capacity);
    for (size_t i = 0; i < saved_samplers_.size(); ++i) {
      if (const std::optional<size_t> same = saved_samplers_[i]) {
        const Bytes state = rows.samplers[*same].subspan(first_row * sizeof(double), run.rows * sizeof(double));
        store_->samplers_[i]->LoadRows(run.env, run.first_step, state);
      }
    }
    first_row += run.rows;
  }
  for (const AppendPlan::Run& run : plan.runs) {
    std::copy_n(rows.flags.begin() + run.first_row, run.rows, rings.flags().Row(run.env, run.position));
  }
  return launch->Append(plan);
}

void TableLoader::Reindex(int64_t env) {
  constexpr int64_t kMostRows = 1 << 16;
  const int64_t head = saved_.heads[env];
  EpisodeIndex& index = store_->index_;
  index.StartAt(env, rings_[env].kept_from, rings_[env].episode_start);
  for (const auto& sampler : store_->samplers_) sampler->StartRing(env);
  std::vector<uint8_t> ends;
  for (int64_t step = rings_[env].kept_from; step < head; step += std::ssize(ends)) {
    const int64_t position = step % table_.capacity;
    ends.resize(std::min({head - step, table_.capacity - position, kMostRows}));
    index.Advance(env, std::ssize(ends));
    uint8_t* flags = &store_->rings_.flag(env, position);
    for (int64_t row = 0; row < std::ssize(ends); ++row) {
      // The other bits follow from the index, and the kernels rely on the two agreeing.
      ends[row] = (flags[row] & kStepLast) != 0 ? flags[row] & (kStepLast | kStepTerminal | kStepInterrupted) : 0;
      flags[row] = ends[row] | kStepStored | (step + row == index.rings()[env].open_start ? kStepFirst : 0);
      if (ends[row] != 0) index.EndEpisode(env, step + row + 1);
    }
    for (const auto& sampler : store_->samplers_) sampler->Add({env, ends, nullptr});
  }
}

std::vector<std::string> TableLoader::DescribeLostSamplers() const {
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

std::vector<std::string> TableLoader::Finish() {
  const MutexLock lock(store_->mutex_);
  int64_t left_out = 0;
  for (int64_t env = 0; env < table_.num_envs; ++env) {
    Reindex(env);
    left_out += rings_[env].kept_from - rings_[env].read_from;
  }
  for (const auto& sampler : store_->samplers_) sampler->EndLoad();
  for (int64_t env = 0; env < table_.num_envs; ++env) store_->InterruptEpisode(env);

  store_->appended_ = saved_.appended;
  store_->sampled_ = saved_.sampled;
  store_->stale_updates_ = saved_.stale_updates;
  store_->gate_.limiter().Restore(saved_.limiter, saved_.table, store_->index_.steps());
  for (const WriterProgress& progress : saved_.writers) store_->leases_.Remember(progress);
  store_->leases_.Expect(saved_.owners);
  std::vector<std::string> lost = DescribeLostSamplers();
  if (left_out > 0) {
    lost.push_back(fmt::format("{}: the oldest {} of the checkpoint don't fit the capacity of {}", Label(table_),
                               Count(left_out, "step"), table_.capacity));
  }
  return lost;
}

}  // namespace replayring
