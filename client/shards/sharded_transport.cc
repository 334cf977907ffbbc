// ShardedTransport's tables, batches and weights.
#include "client/shards/sharded_transport.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "client/shards/sampling.h"
#include "core/base/status.h"
#include "core/device/copy.h"
#include "core/request/describe.h"
#include "core/request/schema.h"

namespace replayring {

absl::StatusOr<std::vector<uint64_t>> ShardedTransport::Probe(Wait& wait) {
  std::vector<uint64_t> runs(shards_.size());
  const auto ask = [&](Shard& shard, Wait& shard_wait) {
    Channel& channel = shard.transport().channel();
    v1::GetServerResponse server;
    absl::Status status = channel.Persist(
        shard_wait, [&] { return channel.Unary("GetServer", v1::GetServerRequest(), server, shard_wait); });
    runs[shard.index()] = server.run_id();
    return status;
  };
  RR_RETURN_IF_ERROR(shards_.OnLive({}, wait, ask).status());
  return runs;
}

std::vector<std::string> ShardedTransport::addresses() const {
  std::vector<std::string> all;
  all.reserve(shards_.size());
  for (Shard* shard : shards_.all()) all.push_back(shard->transport().channel().address());
  return all;
}

absl::Status ShardedTransport::CreateTable(const Table& table, Wait& wait) {
  return shards_.OnEach(shards_.all(), wait, [&](Shard& shard, Wait& shard_wait) {
    return shard.transport().CreateTable(table, shard_wait);
  });
}

absl::Status ShardedTransport::EmptyEach(std::string_view table, Wait& wait, ShardSet::Task task) {
  timed_out_.Forget(table);
  std::vector<absl::Status> results(shards_.size());
  RR_RETURN_IF_ERROR(shards_.OnEach(shards_.all(), wait, [&](Shard& shard, Wait& shard_wait) {
    const absl::Status& status = results[shard.index()] = task(shard, shard_wait);
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }));
  return std::ranges::any_of(results, &absl::Status::ok) ? absl::OkStatus() : results.front();
}

absl::Status ShardedTransport::DeleteTable(std::string_view table, Wait& wait) {
  return EmptyEach(table, wait,
                   [&](Shard& shard, Wait& shard_wait) { return shard.transport().DeleteTable(table, shard_wait); });
}

absl::Status ShardedTransport::Clear(std::string_view table, Wait& wait) {
  return EmptyEach(table, wait,
                   [&](Shard& shard, Wait& shard_wait) { return shard.transport().Clear(table, shard_wait); });
}

absl::StatusOr<std::string> ShardedTransport::Checkpoint(const std::string& name, Wait& wait) {
  std::vector<std::string> paths(shards_.size());
  RR_RETURN_IF_ERROR(shards_.OnEach(shards_.all(), wait, [&](Shard& shard, Wait& shard_wait) -> absl::Status {
    RR_ASSIGN_OR_RETURN(paths[shard.index()], shard.transport().Checkpoint(name, shard_wait));
    return absl::OkStatus();
  }));
  return fmt::to_string(fmt::join(paths, "\n"));
}

absl::StatusOr<std::vector<std::string>> ShardedTransport::Tables(Wait& wait) {
  std::vector<std::vector<std::string>> each(shards_.size());
  const auto list = [&](Shard& shard, Wait& shard_wait) -> absl::Status {
    RR_ASSIGN_OR_RETURN(each[shard.index()], shard.transport().Tables(shard_wait));
    return absl::OkStatus();
  };
  RR_RETURN_IF_ERROR(shards_.OnLive({}, wait, list).status());
  std::set<std::string> names;
  for (const std::vector<std::string>& some : each) names.insert(some.begin(), some.end());
  return std::vector(names.begin(), names.end());
}

absl::StatusOr<ShardedTransport::Infos> ShardedTransport::EachInfo(std::string_view table, Wait& wait) {
  std::vector<TableInfo> each(shards_.size());
  RR_ASSIGN_OR_RETURN(const auto served,
                      shards_.OnLive(std::string(table), wait, [&](Shard& shard, Wait& shard_wait) -> absl::Status {
                        RR_ASSIGN_OR_RETURN(each[shard.index()], shard.transport().Info(table, shard_wait));
                        return absl::OkStatus();
                      }));
  Infos infos;
  for (Shard* shard : served) {
    const Table& first = each[served.front()->index()].table;
    Table own = each[shard->index()].table;  // But for what each shard may choose for itself.
    std::tie(own.capacity, own.device, own.min_steps, own.limiter) =
        std::tie(first.capacity, first.device, first.min_steps, first.limiter);
    if (const std::string difference = DescribeDifference(first, own); !difference.empty()) {
      return FailedPrecondition("{} differs between {} and {}: {}", Label(first), served.front()->label(),
                                shard->label(), difference);
    }
    infos.emplace_back(shard, each[shard->index()]);
  }
  return infos;
}

absl::StatusOr<TableInfo> ShardedTransport::Info(std::string_view table, Wait& wait) {
  RR_ASSIGN_OR_RETURN(const Infos infos, EachInfo(table, wait));
  TableInfo sum{infos.front().second.table};
  for (const auto& [shard, info] : infos) {
    sum.table.capacity = std::min(sum.table.capacity, info.table.capacity);
    for (const auto count : {&TableInfo::steps, &TableInfo::appended, &TableInfo::sampled, &TableInfo::writers,
                             &TableInfo::dropped, &TableInfo::stale_updates}) {
      sum.*count += info.*count;
    }
  }
  const MutexLock lock(mutex_);
  if (const auto found = undelivered_.find(table); found != undelivered_.end()) sum.stale_updates += found->second;
  return sum;
}

absl::StatusOr<BatchData> ShardedTransport::Sample(const Query& query, const Arrays& /*out*/, Wait& wait) {
  if (std::holds_alternative<DrawRequest>(query.slices))
    return DrawFromShards(shards_, query, timed_out_, *pool_, wait);
  RR_ASSIGN_OR_RETURN(const Infos infos, EachInfo(query.table, wait));
  const auto capacity = [](const auto& each) { return each.second.table.capacity; };
  const Table& largest = std::ranges::max_element(infos, {}, capacity)->second.table;
  RR_RETURN_IF_ERROR(ResolveQuery(largest, query).status());
  return ReadFromShards(shards_, query, largest.num_envs, *pool_, wait);
}

void ShardedTransport::SettleDeliveries() {
  for (Shard* shard : shards_.all()) {
    if (!shard->lost()) shard->transport().SettleDeliveries();
  }
}

// Shards that have missed versions are sent the arrays again, under the number that the others gave them.
absl::StatusOr<int64_t> ShardedTransport::Publish(std::string_view name, const Arrays& arrays, Wait& wait) {
  RR_ASSIGN_OR_RETURN(const Arrays copy, CloneArrays(arrays, pool_->allocator()));
  std::vector<int64_t> versions(shards_.size());
  int64_t newest = NotePublished(name, 0) + 1;
  const auto publish = [&](Shard& shard, Wait& shard_wait) -> absl::Status {
    RR_ASSIGN_OR_RETURN(versions[shard.index()], shard.transport().PublishOwned(name, copy, newest, shard_wait));
    return absl::OkStatus();
  };
  RR_ASSIGN_OR_RETURN(ShardSet::Shards behind, shards_.OnLive({}, wait, publish));
  newest = std::ranges::max(versions);
  std::erase_if(behind, [&](const Shard* shard) { return versions[shard->index()] == newest; });
  RR_ASSIGN_OR_RETURN(const auto results, shards_.Run(behind, Wait::kEndless, wait, publish));
  for (const absl::Status& status : results) {
    if (!absl::IsUnavailable(status)) RR_RETURN_IF_ERROR(status);
  }
  NotePublished(name, newest);
  return newest;
}

int64_t ShardedTransport::NotePublished(std::string_view name, int64_t version) {
  const MutexLock lock(mutex_);
  int64_t& highest = published_[std::string(name)];
  return highest = std::max(highest, version);
}

// The shard that gave `weights` may have been away, and have missed later ones.
absl::StatusOr<WeightSet> ShardedTransport::NewestSince(std::string_view name, WeightSet weights, const Shard* source,
                                                        Wait& wait) {
  ShardSet::Shards others = shards_.all();
  std::erase_if(others, [&](const Shard* shard) { return shard == source || shard->lost(); });
  std::vector<WeightSet> each(shards_.size());
  const auto fetch = [&](Shard& shard, Wait& shard_wait) -> absl::Status {
    RR_ASSIGN_OR_RETURN(each[shard.index()], shard.transport().Fetch(name, weights.version, shard_wait));
    return absl::OkStatus();
  };
  RR_ASSIGN_OR_RETURN(const auto results, shards_.Run(others, /*seconds=*/0, wait, fetch));
  for (const absl::Status& status : results) {
    if (!absl::IsDeadlineExceeded(status) && !absl::IsUnavailable(status)) RR_RETURN_IF_ERROR(status);
  }
  each[source->index()] = std::move(weights);
  return std::move(*std::ranges::max_element(each, {}, &WeightSet::version));
}

// A client stays with one shard while that has news for it. Any that was away may lack the newest version, so it is
// no timeout until all have been asked.
absl::StatusOr<WeightSet> ShardedTransport::Fetch(std::string_view name, int64_t newer_than, Wait& wait) {
  constexpr double kSecondsOnEach = 1;
  WeightSet weights;
  const auto fetch = [&](Shard& shard, Wait& shard_wait) -> absl::Status {
    RR_ASSIGN_OR_RETURN(weights, shard.transport().Fetch(name, newer_than, shard_wait));
    return absl::OkStatus();
  };
  for (size_t asked = 1;; ++asked) {
    RR_ASSIGN_OR_RETURN(const ShardSet::Shards live, shards_.Live(wait));
    const double seconds = std::min(kSecondsOnEach, wait.remaining_seconds());
    Shard* const source = live[fetch_from_ % live.size()];
    RR_ASSIGN_OR_RETURN(const auto results, shards_.Run({source}, seconds, wait, fetch));
    if (results[0].ok()) return NewestSince(name, std::move(weights), source, wait);
    const bool last = wait.remaining_seconds() == 0 && asked >= live.size();
    if (last || !(absl::IsDeadlineExceeded(results[0]) || absl::IsUnavailable(results[0]))) return results[0];
    ++fetch_from_;
  }
}

}  // namespace replayring
