// ShardedTransport's writers and updates, each of which goes to its own shard.
#include <algorithm>
#include <cstring>
#include <random>

#include "client/shards/sharded_transport.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/copy.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// A shard's sink, with the environment ids of the whole table.
class ShardSink final : public StepSink {
 public:
  ShardSink(std::unique_ptr<StepSink> sink, size_t shard)
      : sink_(std::move(sink)), before_(static_cast<int64_t>(shard) * table().num_envs), envs_(sink_->envs()) {
    for (int64_t& env : envs_) env += before_;
  }

  const Table& table() const override { return sink_->table(); }
  const std::vector<int64_t>& envs() const override { return envs_; }
  int64_t envs_before() const override { return before_; }
  absl::Status Append(const StepInput& input, Wait& wait) override { return sink_->Append(input, wait); }
  absl::Status Flush(Wait& wait) override { return sink_->Flush(wait); }
  absl::Status SendBuffered(Wait& wait) override { return sink_->SendBuffered(wait); }
  bool AwaitProgress(Wait& wait) override { return sink_->AwaitProgress(wait); }
  absl::Status Close(Wait& wait) override { return sink_->Close(wait); }

 private:
  const std::unique_ptr<StepSink> sink_;
  const int64_t before_;
  std::vector<int64_t> envs_;
};

absl::Status OpenOn(Shard& shard, std::string_view table, const LeaseRequest& request, Wait& wait,
                    std::unique_ptr<StepSink>& sink) {
  RR_ASSIGN_OR_RETURN(std::unique_ptr<StepSink> opened, shard.transport().OpenWriter(table, request, wait));
  sink = std::make_unique<ShardSink>(std::move(opened), shard.index());
  return absl::OkStatus();
}

// Some rows of a contiguous array on the host.
absl::StatusOr<Array> TakeRows(const Array& array, std::span<const int64_t> rows, BufferPool& pool) {
  ArrayType type{array.dtype(), array.shape()};
  type.shape[0] = std::ssize(rows);
  RR_ASSIGN_OR_RETURN(const std::vector<Array> taken, AllocateArrays(std::span(&type, 1), pool.allocator()));
  if (taken[0].size() == 0) return taken[0];
  const int64_t bytes = array.size_bytes() / array.shape()[0];
  for (size_t i = 0; i < rows.size(); ++i)
    std::memcpy(taken[0].bytes() + i * bytes, array.bytes() + rows[i] * bytes, bytes);
  return taken[0];
}

absl::Status SendPart(Shard& shard, const SliceUpdate& whole, std::span<const int64_t> rows, BufferPool& pool,
                      Wait& wait) {
  std::vector<SliceId> ids(rows.size());
  std::ranges::transform(rows, ids.begin(), [&](int64_t row) { return whole.ids[row]; });
  SliceUpdate part = whole;
  part.ids = ids;
  part.fields = {};
  if (whole.priorities) {
    RR_ASSIGN_OR_RETURN(part.priorities, TakeRows(*whole.priorities, rows, pool));
  }
  for (const auto& [name, array] : whole.fields) {
    RR_ASSIGN_OR_RETURN(Array taken, TakeRows(array, rows, pool));
    part.fields.Add(name, std::move(taken));
  }
  return shard.transport().Update(part, wait);
}

}  // namespace

absl::StatusOr<std::unique_ptr<StepSink>> ShardedTransport::OpenWriter(std::string_view table, LeaseRequest request,
                                                                       Wait& wait) {
  if (request.envs.empty()) return OpenWriterAnywhere(table, request, wait);
  RR_ASSIGN_OR_RETURN(const TableInfo info, Info(table, wait));
  const int64_t each = info.table.num_envs;
  const auto [least, most] = std::ranges::minmax(request.envs);
  if (least < 0 || most >= each * std::ssize(shards_)) {
    return InvalidArgument("{}: environment ids run from 0 to {}, got {}", Label(info.table),
                           each * std::ssize(shards_) - 1, least < 0 ? least : most);
  }
  if (least / each != most / each) {
    return InvalidArgument(
        "{}: environments {} and {} are on different shards, which have {} each; open a writer for each shard",
        Label(info.table), least, most, each);
  }
  for (int64_t& env : request.envs) env %= each;
  std::unique_ptr<StepSink> sink;
  const absl::Status status = shards_.OnEach({shards_.all()[least / each]}, wait, [&](Shard& shard, Wait& shard_wait) {
    return OpenOn(shard, table, request, shard_wait, sink);
  });
  RR_RETURN_IF_ERROR(Within(fmt::format("counting from environment {}", least / each * each), status));
  return sink;
}

// On the shard with the fewest writers that has room. Actors that start together see the same counts, so ties are
// broken at random.
absl::StatusOr<std::unique_ptr<StepSink>> ShardedTransport::OpenWriterAnywhere(std::string_view table,
                                                                               const LeaseRequest& request,
                                                                               Wait& wait) {
  std::unique_ptr<StepSink> sink;
  const auto open = [&](Shard& shard, Wait& shard_wait) { return OpenOn(shard, table, request, shard_wait, sink); };
  for (;;) {
    RR_ASSIGN_OR_RETURN(Infos infos, EachInfo(table, wait));
    std::ranges::shuffle(infos, std::random_device());
    std::ranges::stable_sort(infos, {}, [](const auto& each) { return each.second.writers; });
    absl::Status refusal;
    for (const auto& [shard, info] : infos) {
      RR_ASSIGN_OR_RETURN(const auto results, shards_.Run({shard}, Wait::kEndless, wait, open));
      if (results[0].ok()) return sink;
      if (!absl::IsFailedPrecondition(results[0]) && !absl::IsUnavailable(results[0])) return results[0];
      refusal = results[0];
    }
    const auto lost = std::ranges::find_if(shards_.all(), &Shard::lost);
    if (lost == shards_.all().end()) return Within("no shard has room", refusal);
    RR_RETURN_IF_ERROR(
        wait.Pause({"no other shard has room, and " + (*lost)->obstacle().reason, /*server_lost=*/true}));
  }
}

absl::StatusOr<Arrays> ShardedTransport::ConvertFields(const SliceUpdate& update, Wait& wait) {
  RR_ASSIGN_OR_RETURN(const TableInfo info, Info(update.table, wait));
  Arrays converted;
  for (const auto& [name, array] : update.fields) {
    RR_ASSIGN_OR_RETURN(const size_t index, FindField(info.table, name));
    const DType wanted = info.table.fields[index].dtype;
    const DType dtype = CanConvert(array.dtype(), wanted) ? wanted : array.dtype();  // Every shard refuses the latter.
    RR_ASSIGN_OR_RETURN(Array dense,
                        Within(Label(info.table, name), MakeDense(array, dtype, std::nullopt, pool_->allocator())));
    converted.Add(name, std::move(dense));
  }
  return converted;
}

absl::StatusOr<std::vector<std::vector<int64_t>>> ShardedTransport::Route(const SliceUpdate& update,
                                                                          const Shard& fallback, Wait& wait) {
  std::vector<uint64_t> known;
  {
    const MutexLock lock(mutex_);
    if (const auto found = table_ids_.find(update.table); found != table_ids_.end()) known = found->second;
  }
  known.resize(shards_.size());
  const auto home = [&](const SliceId& id) -> size_t { return std::ranges::find(known, id.table) - known.begin(); };
  if (std::ranges::any_of(update.ids, [&](const SliceId& id) { return home(id) == known.size(); })) {
    const auto ask = [&](Shard& shard, Wait& shard_wait) -> absl::Status {
      RR_ASSIGN_OR_RETURN(known[shard.index()], shard.transport().TableId(update.table, shard_wait));
      return absl::OkStatus();
    };
    RR_RETURN_IF_ERROR(shards_.OnLive(update.table, wait, ask).status());
    const MutexLock lock(mutex_);
    table_ids_[update.table] = known;
  }
  std::vector<std::vector<int64_t>> rows(shards_.size());
  for (int64_t row = 0; row < std::ssize(update.ids); ++row) {
    const size_t shard = home(update.ids[row]);
    rows[shard < known.size() ? shard : fallback.index()].push_back(row);
  }
  return rows;
}

// The part of a lost shard is dropped: after a restart its ids would be stale anyway.
absl::Status ShardedTransport::Update(const SliceUpdate& update, Wait& wait) {
  SliceUpdate whole = update;
  if (!update.fields.empty()) {
    RR_ASSIGN_OR_RETURN(whole.fields, ConvertFields(update, wait));
  }
  RR_ASSIGN_OR_RETURN(ShardSet::Shards asked, shards_.Live(wait));
  Shard* const any = asked.front();
  RR_ASSIGN_OR_RETURN(const auto rows, Route(update, *any, wait));
  std::erase_if(asked, [&](const Shard* shard) { return rows[shard->index()].empty(); });
  if (asked.empty()) asked = {any};  // For its checks.
  RR_ASSIGN_OR_RETURN(const auto results, shards_.Run(asked, Wait::kEndless, wait, [&](Shard& shard, Wait& shard_wait) {
    return SendPart(shard, whole, rows[shard.index()], *pool_, shard_wait);
  }));
  int64_t undelivered = std::ssize(update.ids);
  for (size_t i = 0; i < asked.size(); ++i) {
    if (results[i].ok()) undelivered -= std::ssize(rows[asked[i]->index()]);
    if (results[i].ok() || absl::IsUnavailable(results[i])) continue;
    if (!absl::IsNotFound(results[i])) return results[i];
    // Perhaps it is only this shard that has restarted without the table.
    RR_ASSIGN_OR_RETURN(const Infos others, EachInfo(update.table, wait));
    if (std::ranges::count(others, asked[i], &Infos::value_type::first) > 0) return results[i];
  }
  const MutexLock lock(mutex_);
  if (undelivered > 0) undelivered_[update.table] += undelivered;
  return absl::OkStatus();
}

}  // namespace replayring
