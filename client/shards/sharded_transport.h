#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/shards/shard_set.h"
#include "client/shards/timed_out_draws.h"
#include "client/transport.h"

namespace replayring {

// Several servers as one, over gRPC. What changes or saves a table needs them all. The rest goes on without those that
// are lost.
class ShardedTransport final : public Transport {
 public:
  explicit ShardedTransport(const std::vector<std::shared_ptr<Channel>>& channels) : shards_(channels) {}

  // Waits for one shard, and gives the run of each. Those that are lost have 0.
  absl::StatusOr<std::vector<uint64_t>> Probe(Wait& wait);

  std::string_view name() const override { return "grpc"; }
  std::vector<std::string> addresses() const override;
  int64_t overlapping_draws() const override { return 2; }

  absl::Status CreateTable(const Table& table, Wait& wait) override;
  absl::Status DeleteTable(std::string_view table, Wait& wait) override;
  absl::Status Clear(std::string_view table, Wait& wait) override;
  absl::StatusOr<std::vector<std::string>> Tables(Wait& wait) override;
  absl::StatusOr<TableInfo> Info(std::string_view table, Wait& wait) override;
  absl::StatusOr<std::unique_ptr<StepSink>> OpenWriter(std::string_view table, LeaseRequest request,
                                                       Wait& wait) override;
  absl::StatusOr<BatchData> Sample(const Query& query, const Arrays& out, Wait& wait) override;
  void SettleDeliveries() override;
  absl::Status Update(const SliceUpdate& update, Wait& wait) override;
  absl::StatusOr<int64_t> Publish(std::string_view name, const Arrays& arrays, Wait& wait) override;
  absl::StatusOr<WeightSet> Fetch(std::string_view name, int64_t newer_than, Wait& wait) override;
  absl::StatusOr<std::string> Checkpoint(const std::string& name, Wait& wait) override;

 private:
  using Infos = std::vector<std::pair<Shard*, TableInfo>>;

  // Runs a task that clears or deletes a table. A shard that lacks the table is no error, unless all do.
  absl::Status EmptyEach(std::string_view table, Wait& wait, ShardSet::Task task);
  // For each shard, the places of the update's ids that belong to it. The others go to `fallback`, which counts them as
  // stale. An id names its shard by the table's id there, and so means the same to every client.
  absl::StatusOr<std::vector<std::vector<int64_t>>> Route(const SliceUpdate& update, const Shard& fallback, Wait& wait);
  // Of the shards that answer. It refuses tables that cannot be joined.
  absl::StatusOr<Infos> EachInfo(std::string_view table, Wait& wait);
  absl::StatusOr<std::unique_ptr<StepSink>> OpenWriterAnywhere(std::string_view table, const LeaseRequest& request,
                                                               Wait& wait);
  // The fields in the table's dtypes, so that no shard can refuse a value after another has applied its part.
  absl::StatusOr<Arrays> ConvertFields(const SliceUpdate& update, Wait& wait);
  // Returns the highest version that this client has published.
  int64_t NotePublished(std::string_view name, int64_t version);
  absl::StatusOr<WeightSet> NewestSince(std::string_view name, WeightSet weights, const Shard* source, Wait& wait);

  const std::shared_ptr<BufferPool> pool_ = BufferPool::Create();
  std::atomic<size_t> fetch_from_ = RandomId() % kMaxShards;
  TimedOutDraws timed_out_;
  Mutex mutex_;
  std::map<std::string, std::vector<uint64_t>> table_ids_ ABSL_GUARDED_BY(mutex_);   // Each shard's, as last seen.
  std::map<std::string, int64_t, std::less<>> undelivered_ ABSL_GUARDED_BY(mutex_);  // Ids, by table.
  std::map<std::string, int64_t> published_ ABSL_GUARDED_BY(mutex_);
  ShardSet shards_;
};

}  // namespace replayring
