#include "client/shards/queue_draw.h"

#include <algorithm>
#include <numeric>

#include "client/shards/merged_batch.h"
#include "core/base/status.h"

namespace replayring {
namespace {

// The deliveries of the shards that one batch came from.
class MergedDelivery final : public RemoteDelivery {
 public:
  void Add(std::shared_ptr<RemoteDelivery> part) { parts_.push_back(std::move(part)); }

  void Confirm() noexcept override {
    for (const auto& part : parts_) part->Confirm();
  }

  // A shard that doesn't answer is not waited for. The whole batch then goes back, and the learner draws from the rest.
  absl::StatusOr<bool> IsStillHeld(Wait& /*wait*/) override {
    Wait brief(0);
    return std::ranges::all_of(parts_, [&](const auto& part) { return part->IsStillHeld(brief).value_or(false); });
  }

 private:
  std::vector<std::shared_ptr<RemoteDelivery>> parts_;
};

// What one shard has given.
struct ShardSlices {
  BatchData batch;
  std::shared_ptr<RemoteDelivery> delivery;  // Null if the batch is empty.
};

// How many of the `wanted` oldest slices each shard has, by the shards' indexes.
std::vector<int64_t> CountOldest(const Weighing& weighing, size_t num_shards, int64_t wanted) {
  std::vector<std::pair<float, size_t>> slices;
  for (const Shard* shard : weighing.shards()) {
    for (const float age : weighing.of(shard).ages) slices.emplace_back(age, shard->index());
  }
  const auto end = slices.begin() + std::clamp<int64_t>(wanted, 0, std::ssize(slices));
  std::ranges::nth_element(slices, end, std::greater());
  std::vector<int64_t> counts(num_shards);
  std::for_each(slices.begin(), end, [&](const auto& slice) { ++counts[slice.second]; });
  return counts;
}

absl::StatusOr<ShardSlices> TakeFromShard(Shard& shard, const Query& query, int64_t envs_per_shard, BufferPool& pool,
                                          Wait& wait) {
  ShardSlices taken;
  const auto receive = [&](const auto& response, Payload first, MessageStream& rest) -> absl::Status {
    const v1::Array& envs = response.batch().envs();
    const int64_t size = envs.shape_size() == 1 ? envs.shape(0) : -1;
    if (size < 0 || size > query.batch_size()) return DataLoss("the server sent {} slices", size);
    MergedBatch::Part part{shard.index(), std::vector<int64_t>(size)};
    std::iota(part.places.begin(), part.places.end(), 0);
    MergedBatch batch(query, size, envs_per_shard, pool);
    RR_RETURN_IF_ERROR(batch.Receive(part, response, std::move(first), rest));
    taken.batch = std::move(batch).Take();
    return absl::OkStatus();
  };
  RR_ASSIGN_OR_RETURN(taken.delivery, shard.transport().Draw(query, /*seconds=*/0, wait, receive));
  return taken;
}

// Puts the shards' slices, of which there are `size`, one after the other. There is at least one part.
absl::StatusOr<BatchData> JoinSlices(std::vector<ShardSlices> parts, int64_t size, const Query& query,
                                     BufferPool& pool) {
  if (size == 0) return std::move(parts.front().batch);
  std::erase_if(parts, [](const ShardSlices& part) { return part.batch.envs.size() == 0; });
  MergedBatch merged(query, size, /*envs_per_shard=*/0, pool);
  const auto delivery = std::make_shared<MergedDelivery>();
  for (int64_t place = 0; const ShardSlices& part : parts) {
    if (parts.size() > 1) RR_RETURN_IF_ERROR(merged.Copy(part.batch, place));
    if (part.delivery != nullptr) delivery->Add(part.delivery);
    place += part.batch.envs.size();
  }
  BatchData batch = parts.size() > 1 ? std::move(merged).Take() : std::move(parts.front().batch);
  batch.delivery = delivery;
  return batch;
}

}  // namespace

absl::StatusOr<std::optional<BatchData>> TakeFromQueues(ShardSet& shards, const Weighing& weighing, const Query& query,
                                                        BufferPool& pool, Wait& wait) {
  const auto& draw = std::get<DrawRequest>(query.slices);
  std::vector<int64_t> counts = CountOldest(weighing, shards.size(), draw.batch_size);
  ShardSet::Shards asked = weighing.shards();
  std::erase_if(asked, [&](const Shard* shard) { return counts[shard->index()] == 0; });
  if (asked.empty()) {  // Only a shard knows the shapes of an empty batch.
    asked = {weighing.shards().front()};
    counts[asked.front()->index()] = 1;
  }
  // A lone shard can give all that is needed or nothing, so that nothing has to be put back.
  const int64_t least = asked.size() == 1 ? draw.least() : 0;

  std::vector<std::optional<ShardSlices>> answers(shards.size());
  const auto take = [&](Shard& shard, Wait& shard_wait) -> absl::Status {
    Query part = weighing.QueryFor(counts[shard.index()]);
    std::get<DrawRequest>(part.slices).min_batch_size = std::min(least, counts[shard.index()]);
    RR_ASSIGN_OR_RETURN(answers[shard.index()], TakeFromShard(shard, part, weighing.any().num_envs, pool, shard_wait));
    return absl::OkStatus();
  };
  RR_ASSIGN_OR_RETURN(const auto results, shards.Run(asked, Wait::kEndless, wait, take));
  for (const absl::Status& status : results) {
    if (!DroppedOut(status)) RR_RETURN_IF_ERROR(status);
  }
  std::vector<ShardSlices> parts;
  int64_t size = 0;
  for (std::optional<ShardSlices>& answer : answers) {
    if (answer) size += parts.emplace_back(*std::move(answer)).batch.envs.size();
  }
  if (parts.empty() || size < draw.least()) return std::nullopt;
  RR_ASSIGN_OR_RETURN(BatchData batch, JoinSlices(std::move(parts), size, query, pool));
  batch.least_probability = 1;
  return batch;
}

}  // namespace replayring
