#include "client/shards/sampling.h"

#include <algorithm>
#include <numeric>

#include "client/shards/merged_batch.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

using Shards = ShardSet::Shards;

// How long a shard may keep a request waiting, before all are asked again.
constexpr double kPatienceSeconds = 0.02;
// A draw waits so long for a shard's limiter. Beyond that, the shard's writers may be gone, or may be waiting for
// another shard that in turn waits for this draw.
constexpr auto kMostHeld = std::chrono::seconds(1);

// One batch, from weighing to the last slice.
class ShardedDraw {
 public:
  ShardedDraw(ShardSet& shards, const Query& query, BufferPool& pool, Wait& wait)
      : shards_(shards),
        query_(query),
        draw_(std::get<DrawRequest>(query.slices)),
        pool_(pool),
        wait_(wait),
        masses_(shards.size()),
        patient_(shards.size()) {}

  absl::StatusOr<BatchData> Run() {
    for (;;) {
      RR_RETURN_IF_ERROR(Weigh());
      const bool late = Clock::now() >= wait_.deadline();
      const Shard* const awaited = ChooseAwaited(late);
      if (awaited == nullptr) {
        RR_ASSIGN_OR_RETURN(std::optional<BatchData> batch, any().from_queue ? TakeFromQueue() : Split());
        if (batch) return *std::move(batch);
      }
      Obstacle obstacle{awaited != nullptr ? awaited->label() + ": " + masses_[awaited->index()].waiting
                                           : "other learners were quicker to every shard"};
      if (any().from_queue) obstacle.reason += "; a queue's batch comes whole from one shard";
      RR_RETURN_IF_ERROR(late ? wait_.GiveUp(obstacle) : wait_.Tick(obstacle));
    }
  }

 private:
  const Mass& any() const { return masses_[weighed_.front()->index()]; }
  double TotalOf(const Shard* shard) const { return masses_[shard->index()].total; }

  absl::Status Weigh() {
    const double patience = std::min(kPatienceSeconds, wait_.remaining_seconds());
    RR_ASSIGN_OR_RETURN(weighed_, shards_.OnLive(query_.table, wait_, [&](Shard& shard, Wait& own) -> absl::Status {
      RR_ASSIGN_OR_RETURN(masses_[shard.index()],
                          shard.transport().Weigh(query_, patient_[shard.index()] ? patience : 0, own));
      return absl::OkStatus();
    }));
    for (const Shard* shard : weighed_) {
      if (masses_[shard->index()].layout == any().layout) continue;
      return FailedPrecondition("table {} differs between {} and {} in its fields, samplers or num_envs",
                                Quote(query_.table), weighed_.front()->label(), shard->label());
    }
    return absl::OkStatus();
  }

  // A shard to wait for, or null if the draw can go ahead. Marks all that the next weighing is to wait for.
  const Shard* ChooseAwaited(bool late) {
    const bool found = std::ranges::any_of(weighed_, [&](const Shard* shard) { return TotalOf(shard) > 0; });
    const Shard* held = nullptr;
    for (Shard* shard : weighed_) {
      const bool holds = masses_[shard->index()].held;
      const bool worth_waiting =
          shard->NoteHeld(query_.table, holds) < kMostHeld && holds && !any().from_queue && !late;
      patient_[shard->index()] = worth_waiting || !found;
      if (worth_waiting || (holds && !found)) held = shard;
    }
    if (held == nullptr && !found) held = weighed_.front();
    return draw_.least() == 0 ? nullptr : held;
  }

  Query QueryFor(int64_t size, uint64_t seed) const {
    Query query = query_;
    query.expected.clear();  // The weighing has checked it.
    auto& draw = std::get<DrawRequest>(query.slices);
    draw.batch_size = size;
    draw.seed = seed;
    return query;
  }

  // Whether a shard that was weighed has since been lost, emptied or drawn dry, rather than refused the request.
  static bool DroppedOut(const absl::Status& status) {
    return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) || absl::IsNotFound(status);
  }

  absl::StatusOr<std::optional<BatchData>> TakeFromQueue() {
    Shard* const fullest = *std::ranges::max_element(weighed_, {}, [&](const Shard* shard) { return TotalOf(shard); });
    std::optional<MergedBatch> batch;
    const auto receive = [&](const auto& response, Payload first, MessageStream& rest) -> absl::Status {
      const v1::Array& envs = response.batch().envs();
      const int64_t size = envs.shape_size() == 1 ? envs.shape(0) : -1;
      if (size < draw_.least() || size > draw_.batch_size) return DataLoss("the server sent {} slices", size);
      MergedBatch::Part part{fullest->index(), std::vector<int64_t>(size)};
      std::iota(part.places.begin(), part.places.end(), 0);
      return batch.emplace(query_, size, any().num_envs, pool_).Receive(part, response, std::move(first), rest);
    };
    RR_ASSIGN_OR_RETURN(const auto results, shards_.Run({fullest}, Wait::kEndless, wait_, [&](Shard& shard, Wait& own) {
      return shard.transport().Draw(query_, /*seconds=*/0, own, receive);
    }));
    if (DroppedOut(results[0])) return std::nullopt;
    RR_RETURN_IF_ERROR(results[0]);
    RR_CHECK(batch);
    BatchData data = std::move(*batch).Take();
    data.least_probability = 1;
    return data;
  }

  // The places of a shard that drops out are given to the others, which leaves the batch as if it had been drawn
  // from those alone.
  absl::StatusOr<std::optional<BatchData>> Split() {
    Shards serving = weighed_;
    std::erase_if(serving, [&](const Shard* shard) { return TotalOf(shard) == 0; });
    Random random(draw_.seed ? *draw_.seed : RandomId(), draw_.batch_index);
    MergedBatch batch(query_, draw_.batch_size, any().num_envs, pool_);
    std::vector<const Shard*> sources(draw_.batch_size);
    while (!serving.empty()) {
      const std::vector<MergedBatch::Part> parts = Assign(serving, random, sources);
      Shards asked = serving;
      std::erase_if(asked, [&](const Shard* shard) { return parts[shard->index()].places.empty(); });
      if (asked.empty()) return Finish(std::move(batch).Take(), serving, sources);
      const uint64_t seed = random.Next();
      const auto fetch = [&](Shard& shard, Wait& own) { return Fetch(shard, parts[shard.index()], seed, batch, own); };
      RR_ASSIGN_OR_RETURN(const auto results, shards_.Run(asked, Wait::kEndless, wait_, fetch));
      for (size_t i = 0; i < asked.size(); ++i) {
        if (results[i].ok()) continue;
        if (!DroppedOut(results[i])) return results[i];
        std::erase(serving, asked[i]);
        std::ranges::replace(sources, asked[i], nullptr);
      }
    }
    return std::nullopt;
  }

  // Gives a shard to each place that has none. Returns the new parts, by shard.
  std::vector<MergedBatch::Part> Assign(const Shards& serving, Random& random,
                                        std::vector<const Shard*>& sources) const {
    std::vector<double> ends(serving.size());
    std::transform_inclusive_scan(serving.begin(), serving.end(), ends.begin(), std::plus(),
                                  [&](const Shard* shard) { return TotalOf(shard); });
    std::vector<MergedBatch::Part> parts(shards_.size());
    for (const Shard* shard : serving) parts[shard->index()].shard = shard->index();
    for (size_t place = 0; place < sources.size(); ++place) {
      if (sources[place] != nullptr) continue;
      const double target = random.Fraction() * ends.back();
      sources[place] = serving[std::upper_bound(ends.begin(), ends.end() - 1, target) - ends.begin()];
      parts[sources[place]->index()].places.push_back(static_cast<int64_t>(place));
    }
    return parts;
  }

  absl::Status Fetch(Shard& shard, const MergedBatch::Part& part, uint64_t seed, MergedBatch& batch, Wait& own) {
    // Another learner may have used up what the limiter allowed a moment ago.
    const double patience = std::min(ToSeconds(kMostHeld), wait_.remaining_seconds());
    const Query query = QueryFor(std::ssize(part.places), Random(seed, shard.index()).Next());
    return shard.transport().Draw(query, patience, own, [&](const auto& response, Payload first, MessageStream& rest) {
      double& least = masses_[shard.index()].least_probability;
      least = std::min(least, response.batch().least_probability());
      return batch.Receive(part, response, std::move(first), rest);
    });
  }

  // A slice's chance is that of its shard times its own there, even if the shard has changed since it was weighed.
  BatchData Finish(BatchData batch, const Shards& serving, std::span<const Shard* const> sources) const {
    double total = 0;
    for (const Shard* shard : serving) total += TotalOf(shard);
    auto* probability = batch.probabilities.data<double>();
    for (const Shard* source : sources) *probability++ *= TotalOf(source) / total;
    batch.least_probability = 1;
    for (const Shard* shard : serving) {
      const double least = masses_[shard->index()].least_probability * (TotalOf(shard) / total);
      batch.least_probability = std::min(batch.least_probability, least);
    }
    return batch;
  }

  ShardSet& shards_;
  const Query& query_;
  const DrawRequest& draw_;
  BufferPool& pool_;
  Wait& wait_;
  Shards weighed_;
  std::vector<Mass> masses_;  // These two are by index.
  std::vector<bool> patient_;
};

}  // namespace

absl::StatusOr<BatchData> DrawFromShards(ShardSet& shards, const Query& query, BufferPool& pool, Wait& wait) {
  return ShardedDraw(shards, query, pool, wait).Run();
}

absl::StatusOr<BatchData> ReadFromShards(ShardSet& shards, const Query& query, int64_t envs_per_shard, BufferPool& pool,
                                         Wait& wait) {
  struct Named {
    MergedBatch::Part part;
    std::vector<int64_t> envs;
    std::vector<int64_t> starts;
  };
  const auto& slices = std::get<NamedSlices>(query.slices);
  const int64_t all_envs = envs_per_shard * std::ssize(shards);
  std::vector<Named> named(shards.size());
  Shards asked;
  for (int64_t place = 0; place < std::ssize(slices.envs); ++place) {
    const int64_t env = slices.envs[place];
    if (env < 0 || env >= all_envs) {
      return InvalidArgument("table {}: environment ids run from 0 to {}, got {}", Quote(query.table), all_envs - 1,
                             env);
    }
    const size_t index = env / envs_per_shard;
    Named& own = named[index];
    if (own.envs.empty()) asked.push_back(shards.all()[index]);
    own.part.shard = index;
    own.part.places.push_back(place);
    own.envs.push_back(env % envs_per_shard);
    own.starts.push_back(slices.starts[place]);
  }
  if (asked.empty()) asked = {shards.all().front()};  // For the shapes of an empty batch.
  MergedBatch batch(query, query.batch_size(), envs_per_shard, pool);
  RR_RETURN_IF_ERROR(shards.OnEach(asked, wait, [&](Shard& shard, Wait& own_wait) {
    const Named& own = named[shard.index()];
    Query part = query;
    part.expected.clear();
    part.slices = NamedSlices{own.envs, own.starts};
    const auto receive = [&](const auto& response, Payload first, MessageStream& rest) {
      return batch.Receive(own.part, response, std::move(first), rest);
    };
    return Within(fmt::format("counting from environment {}", shard.index() * envs_per_shard),
                  shard.transport().Draw(part, std::nullopt, own_wait, receive));
  }));
  BatchData data = std::move(batch).Take();
  data.least_probability = 1;
  return data;
}

}  // namespace replayring
