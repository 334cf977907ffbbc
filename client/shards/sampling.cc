#include "client/shards/sampling.h"

#include <algorithm>
#include <numeric>

#include "client/shards/merged_batch.h"
#include "client/shards/queue_draw.h"
#include "core/base/random.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

using Shards = ShardSet::Shards;

// One attempt at a batch whose slices are drawn independently: uniformly, or by priority.
class ProportionalDraw {
 public:
  ProportionalDraw(ShardSet& shards, Weighing& weighing, const Query& query, BufferPool& pool, Wait& wait)
      : shards_(shards),
        weighing_(weighing),
        query_(query),
        draw_(std::get<DrawRequest>(query.slices)),
        pool_(pool),
        wait_(wait) {}

  // The places of a shard that drops out are given to the others, which leaves the batch as if it had been drawn
  // from those alone.
  absl::StatusOr<std::optional<BatchData>> Run() {
    Shards serving = weighing_.shards();
    std::erase_if(serving, [&](const Shard* shard) { return TotalOf(shard) == 0; });
    Random random(draw_.seed ? *draw_.seed : RandomId(), draw_.batch_index);
    MergedBatch batch(query_, draw_.batch_size, weighing_.any().num_envs, pool_);
    std::vector<const Shard*> sources(draw_.batch_size);
    while (!serving.empty()) {
      const std::vector<MergedBatch::Part> parts = Assign(serving, random, sources);
      Shards asked = serving;
      std::erase_if(asked, [&](const Shard* shard) { return parts[shard->index()].places.empty(); });
      if (asked.empty()) return Finish(std::move(batch).Take(), serving, sources);
      const uint64_t seed = random.Next();
      const auto fetch = [&](Shard& shard, Wait& shard_wait) {
        return Fetch(shard, parts[shard.index()], seed, batch, shard_wait);
      };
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

 private:
  double TotalOf(const Shard* shard) const { return weighing_.of(shard).available; }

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

  absl::Status Fetch(Shard& shard, const MergedBatch::Part& part, uint64_t seed, MergedBatch& batch, Wait& shard_wait) {
    Query query = weighing_.QueryFor(std::ssize(part.places));
    std::get<DrawRequest>(query.slices).seed = Random(seed, shard.index()).Next();
    const auto receive = [&](const auto& response, Payload first, MessageStream& rest) {
      double& least = weighing_.of(&shard).least_probability;
      least = std::min(least, response.batch().least_probability());
      return batch.Receive(part, response, std::move(first), rest);
    };
    return shard.transport().Draw(query, /*seconds=*/0, shard_wait, receive).status();
  }

  // A slice's chance is that of its shard times its own there, even if the shard has changed since it was weighed.
  BatchData Finish(BatchData batch, const Shards& serving, std::span<const Shard* const> sources) const {
    double total = 0;
    for (const Shard* shard : serving) total += TotalOf(shard);
    auto* probability = batch.probabilities.data<double>();
    for (const Shard* source : sources) *probability++ *= TotalOf(source) / total;
    batch.least_probability = 1;
    for (const Shard* shard : serving) {
      const double least = weighing_.of(shard).least_probability * (TotalOf(shard) / total);
      batch.least_probability = std::min(batch.least_probability, least);
    }
    return batch;
  }

  ShardSet& shards_;
  Weighing& weighing_;
  const Query& query_;
  const DrawRequest& draw_;
  BufferPool& pool_;
  Wait& wait_;
};

}  // namespace

absl::StatusOr<BatchData> DrawFromShards(ShardSet& shards, const Query& query, TimedOutDraws& timed_out,
                                         BufferPool& pool, Wait& wait) {
  Weighing weighing(shards, query, wait);
  const auto attempt = [&] {
    return weighing.any().from_queue ? TakeFromQueues(shards, weighing, query, pool, wait)
                                     : ProportionalDraw(shards, weighing, query, pool, wait).Run();
  };
  absl::StatusOr<BatchData> batch = weighing.Draw(/*gave_up_before=*/timed_out.Remove(query), attempt);
  if (absl::IsDeadlineExceeded(batch.status())) timed_out.Add(query);
  return batch;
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
  RR_RETURN_IF_ERROR(shards.OnEach(asked, wait, [&](Shard& shard, Wait& shard_wait) {
    const Named& own = named[shard.index()];
    Query part = query;
    part.expected.clear();
    part.slices = NamedSlices{own.envs, own.starts};
    const auto receive = [&](const auto& response, Payload first, MessageStream& rest) {
      return batch.Receive(own.part, response, std::move(first), rest);
    };
    return Within(fmt::format("counting from environment {}", shard.index() * envs_per_shard),
                  shard.transport().Draw(part, std::nullopt, shard_wait, receive).status());
  }));
  BatchData data = std::move(batch).Take();
  data.least_probability = 1;
  return data;
}

}  // namespace replayring
