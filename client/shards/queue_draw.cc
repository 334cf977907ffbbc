#include "client/shards/queue_draw.h"

#include <algorithm>
#include <numeric>

#include "client/shards/merged_batch.h"
#include "core/base/status.h"
#include "wire/codec.h"

namespace replayring {
namespace {

// Equal for requests whose slices can be put into one batch.
std::string KindOf(Query query) {
  const DrawRequest draw = std::get<DrawRequest>(query.slices);
  query.slices = DrawRequest{.sampler = draw.sampler};
  if (!draw.sampler.empty()) query.length.reset();  // It is the sampler's.
  query.expected.clear();
  v1::Query message;
  EncodeQuery(query, message);
  return message.SerializeAsString();
}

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

absl::StatusOr<BatchData> TakeFromShard(Shard& shard, const Query& query, int64_t envs_per_shard, BufferPool& pool,
                                        Wait& wait) {
  BatchData taken;
  const auto receive = [&](const auto& response, Payload first, MessageStream& rest) -> absl::Status {
    const v1::Array& envs = response.batch().envs();
    const int64_t size = envs.shape_size() == 1 ? envs.shape(0) : -1;
    if (size < 0 || size > query.batch_size()) return DataLoss("the server sent {} slices", size);
    MergedBatch::Part part{shard.index(), std::vector<int64_t>(size)};
    std::iota(part.places.begin(), part.places.end(), 0);
    MergedBatch batch(query, size, envs_per_shard, pool);
    RR_RETURN_IF_ERROR(batch.Receive(part, response, std::move(first), rest));
    taken = std::move(batch).Take();
    return absl::OkStatus();
  };
  RR_RETURN_IF_ERROR(shard.transport().Draw(query, /*seconds=*/0, wait, receive));
  return taken;
}

// Makes a batch of the first `size` slices. After an error they are all still there.
absl::StatusOr<BatchData> TakeFirst(TakenSlices& taken, int64_t size, const Query& query, BufferPool& pool) {
  if (const TakenSlices::Piece& first = taken.pieces.front(); first.used == 0 && first.batch.envs.size() == size) {
    BatchData whole = first.batch;
    taken.pieces.pop_front();
    return whole;
  }
  MergedBatch batch(query, size, /*envs_per_shard=*/0, pool);
  TakenSlices rest = taken;
  for (int64_t place = 0; place < size;) {
    TakenSlices::Piece& piece = rest.pieces.front();
    const int64_t count = std::min(size - place, piece.batch.envs.size() - piece.used);
    RR_RETURN_IF_ERROR(batch.Copy(piece.batch, piece.used, count, place));
    place += count;
    piece.used += count;
    if (piece.used == piece.batch.envs.size()) rest.pieces.pop_front();
  }
  taken = std::move(rest);
  return std::move(batch).Take();
}

}  // namespace

int64_t TakenSlices::size() const {
  int64_t sum = 0;
  for (const Piece& piece : pieces) sum += piece.batch.envs.size() - piece.used;
  return sum;
}

std::optional<TakenSlices> Leftovers::Take(const Query& query) {
  const MutexLock lock(mutex_);
  const auto table = kept_.find(query.table);
  if (table == kept_.end()) return std::nullopt;
  const auto found = table->second.extract(KindOf(query));
  if (table->second.empty()) kept_.erase(table);
  return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

void Leftovers::Put(const Query& query, TakenSlices slices) {
  const MutexLock lock(mutex_);
  std::ranges::move(slices.pieces, std::back_inserter(kept_[query.table][KindOf(query)].pieces));
}

void Leftovers::Forget(std::string_view table) {
  const MutexLock lock(mutex_);
  if (const auto found = kept_.find(table); found != kept_.end()) kept_.erase(found);
}

absl::StatusOr<std::optional<BatchData>> TakeFromQueues(ShardSet& shards, const Weighing& weighing, const Query& query,
                                                        TakenSlices& taken, BufferPool& pool, Wait& wait) {
  const auto& draw = std::get<DrawRequest>(query.slices);
  std::vector<int64_t> counts = CountOldest(weighing, shards.size(), draw.batch_size - taken.size());
  ShardSet::Shards asked = weighing.shards();
  std::erase_if(asked, [&](const Shard* shard) { return counts[shard->index()] == 0; });
  if (asked.empty() && taken.pieces.empty()) {  // Only a shard knows the shapes of an empty batch.
    asked = {weighing.shards().front()};
    counts[asked.front()->index()] = 1;
  }
  // A lone shard can give all that is needed or nothing, which leaves nothing over.
  const int64_t least = asked.size() == 1 ? std::max<int64_t>(0, draw.least() - taken.size()) : 0;

  std::vector<std::optional<BatchData>> answers(shards.size());
  const auto results = shards.Run(asked, Wait::kEndless, wait, [&](Shard& shard, Wait& own) -> absl::Status {
    Query part = weighing.QueryFor(counts[shard.index()]);
    std::get<DrawRequest>(part.slices).min_batch_size = std::min(least, counts[shard.index()]);
    RR_ASSIGN_OR_RETURN(answers[shard.index()], TakeFromShard(shard, part, weighing.any().num_envs, pool, own));
    return absl::OkStatus();
  });
  std::optional<BatchData> batch;
  for (std::optional<BatchData>& answer : answers) {
    if (answer && answer->envs.size() > 0) {
      taken.pieces.push_back({*std::move(answer)});
    } else if (answer) {
      batch = std::move(answer);
    }
  }
  RR_RETURN_IF_ERROR(results.status());
  for (const absl::Status& status : *results) {
    if (!DroppedOut(status)) RR_RETURN_IF_ERROR(status);
  }
  if (taken.size() < draw.least()) return std::nullopt;
  if (!taken.pieces.empty()) {
    RR_ASSIGN_OR_RETURN(batch, TakeFirst(taken, std::min(taken.size(), draw.batch_size), query, pool));
  }
  if (batch) batch->least_probability = 1;
  return batch;
}

}  // namespace replayring
