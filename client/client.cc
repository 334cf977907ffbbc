#include "replayring/client.h"

#include <algorithm>

#include "client/connection.h"
#include "client/queries.h"
#include "client/stream_impl.h"
#include "client/writer_impl.h"
#include "core/base/out_of_memory.h"
#include "core/base/random.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/checkpoint/folder.h"
#include "core/device/copy.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

absl::StatusOr<Connection::Call> BeginOn(const Connection& connection, std::string_view table, Timeout timeout) {
  RR_RETURN_IF_ERROR(CheckName("table", table));
  return connection.Begin(timeout);
}

absl::StatusOr<Writer> OpenWriter(const std::shared_ptr<Connection>& connection, std::string_view table,
                                  LeaseRequest request, Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection, table, timeout));
  if (std::ssize(request.envs) > kMaxEnvs) {
    return InvalidArgument("a table has at most {} environments, got {}", kMaxEnvs, request.envs.size());
  }
  RR_ASSIGN_OR_RETURN(std::unique_ptr<StepSink> sink, call.transport->OpenWriter(table, std::move(request), call.wait));
  auto writer = MakeSharedUnlessForked<Writer::Impl>(connection, std::move(sink));
  RR_RETURN_IF_ERROR(connection->Adopt(writer));
  return Writer(std::move(writer));
}

template <typename Item>
absl::StatusOr<Item> Gather(const Connection& connection, Query query, const Arrays& out, Timeout timeout) {
  query.client_id = connection.id();
  RR_RETURN_IF_ERROR(ExpectOut(out, query));
  RR_RETURN_IF_ERROR(CheckQuery(query));
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection.Begin(timeout));
  RR_ASSIGN_OR_RETURN(BatchData batch, call.transport->Sample(query, out, call.wait));
  if (!out.empty()) {
    Arrays fields;
    for (const auto& [name, array] : batch.fields) {
      const Array* own = out.Find(name);
      if (own != nullptr && own->bytes() != array.bytes()) RR_RETURN_IF_ERROR(CopyArray(array, *own));
      fields.Add(name, own != nullptr ? *own : array);
    }
    batch.fields = std::move(fields);
  }
  RR_ASSIGN_OR_RETURN(Drawn drawn, connection.HandOver(query, [&] { return std::move(batch); }));
  return Item(std::move(drawn));
}

template <typename Item>
absl::StatusOr<Stream<Item>> OpenStream(const std::shared_ptr<Connection>& connection, Query query,
                                        std::optional<int64_t> prefetch, Timeout timeout) {
  query.client_id = connection->id();
  RR_RETURN_IF_ERROR(CheckRange("prefetch", prefetch.value_or(0), 0, kMaxPrefetch));
  RR_RETURN_IF_ERROR(CheckQuery(query));
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection->Begin(timeout));
  RR_ASSIGN_OR_RETURN(const TableInfo info, call.transport->Info(query.table, call.wait));
  RR_ASSIGN_OR_RETURN(const ResolvedQuery resolved, ResolveQuery(info.table, query));
  // What a stream has prefetched from a queue is kept from other learners, and from a blocking queue's writers. Two
  // draws from a queue at once could swap places.
  const int64_t ahead = prefetch.value_or(resolved.from_queue ? 0 : 2);
  const int64_t drawers = std::min(ahead, resolved.from_queue ? 1 : call.transport->overlapping_draws());
  auto stream =
      MakeSharedUnlessForked<StreamImpl>(connection, call.transport, query, StreamImpl::Pace{ahead, drawers}, timeout);
  RR_RETURN_IF_ERROR(connection->Adopt(stream));
  return Stream<Item>(std::move(stream));
}

absl::Status SendUpdate(const Connection& connection, const SliceUpdate& update, Timeout timeout) {
  RR_RETURN_IF_ERROR(CheckUpdate(update));
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection.Begin(timeout));
  return call.transport->Update(update, call.wait);
}

absl::StatusOr<std::string> Save(const Connection& connection, const std::string& name, Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection.Begin(timeout));
  // The save goes on if the wait runs out, so it must begin in that case too.
  if (const absl::Status sent = connection.SendBuffered(call.wait); !absl::IsDeadlineExceeded(sent)) {
    RR_RETURN_IF_ERROR(sent);
  }
  return call.transport->Checkpoint(name, call.wait);
}

}  // namespace

std::string_view Client::transport() const { return connection_->transport_name(); }

const std::vector<std::string>& Client::shards() const { return connection_->addresses(); }

absl::Status Client::CreateTable(const Table& table, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::Status {
    RR_RETURN_IF_ERROR(table.Validate());
    RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
    return call.transport->CreateTable(table, call.wait);
  });
}

absl::Status Client::DeleteTable(std::string_view table, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::Status {
    RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection_, table, timeout));
    return call.transport->DeleteTable(table, call.wait);
  });
}

absl::Status Client::Clear(std::string_view table, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::Status {
    RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection_, table, timeout));
    return call.transport->Clear(table, call.wait);
  });
}

absl::StatusOr<std::vector<std::string>> Client::Tables(Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<std::vector<std::string>> {
    RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
    return call.transport->Tables(call.wait);
  });
}

absl::StatusOr<TableInfo> Client::Info(std::string_view table, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<TableInfo> {
    RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection_, table, timeout));
    return call.transport->Info(table, call.wait);
  });
}

absl::StatusOr<Writer> Client::NewWriter(std::string_view table, int64_t count, Timeout timeout) const {
  return CatchOutOfMemory(
      [&] { return OpenWriter(connection_, table, {.writer_id = RandomId(), .count = count}, timeout); });
}

absl::StatusOr<Writer> Client::NewWriterFor(std::string_view table, const std::vector<int64_t>& envs,
                                            Timeout timeout) const {
  return CatchOutOfMemory(
      [&] { return OpenWriter(connection_, table, {.writer_id = RandomId(), .envs = envs}, timeout); });
}

absl::StatusOr<Batch> Client::Sample(std::string_view table, const SampleOptions& options) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Batch> {
    if (options.prefetch) return InvalidArgument("prefetch is for Stream(); Sample() draws just one batch");
    return Gather<Batch>(*connection_, SliceQuery(table, options), options.out, options.timeout);
  });
}

absl::StatusOr<Batch> Client::Read(std::string_view table, std::span<const int64_t> envs,
                                   std::span<const int64_t> starts, const ReadOptions& options) const {
  return CatchOutOfMemory([&] {
    return Gather<Batch>(*connection_, ReadQuery(table, {envs, starts}, options), options.out, options.timeout);
  });
}

absl::StatusOr<BatchStream> Client::Stream(std::string_view table, const StreamOptions& options) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<BatchStream> {
    if (!options.out.empty())
      return InvalidArgument("`out` is for Sample(); each batch of a stream has its own memory");
    return OpenStream<Batch>(connection_, SliceQuery(table, options), options.prefetch, options.timeout);
  });
}

absl::StatusOr<Transitions> Client::SampleTransitions(std::string_view table, const TransitionOptions& options) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Transitions> {
    if (options.prefetch) return InvalidArgument("prefetch is for StreamTransitions(); this call draws just one batch");
    return Gather<Transitions>(*connection_, TransitionQuery(table, options), {}, options.timeout);
  });
}

absl::StatusOr<TransitionStream> Client::StreamTransitions(std::string_view table,
                                                           const TransitionStreamOptions& options) const {
  return CatchOutOfMemory([&] {
    return OpenStream<Transitions>(connection_, TransitionQuery(table, options), options.prefetch, options.timeout);
  });
}

absl::Status Client::UpdatePriorities(std::string_view table, std::span<const SliceId> ids, const Array& priorities,
                                      const PriorityOptions& options) const {
  return CatchOutOfMemory([&]() -> absl::Status {
    const Shape shape = {std::ssize(ids)};
    if (priorities.rank() > 0 && priorities.shape() != shape) {
      return InvalidArgument("table {}: expected a priority for each of {}, got {}", Quote(table),
                             Count(shape[0], "id"), FormatType(priorities));
    }
    std::vector<double> values(ids.size());
    const Array converted = Array::Of(values.data(), shape);
    RR_RETURN_IF_ERROR(CopyArray(priorities.rank() > 0 ? priorities : priorities.View(shape, {0}), converted));
    return SendUpdate(*connection_,
                      {.table = std::string(table), .ids = ids, .sampler = options.sampler, .priorities = converted},
                      options.timeout);
  });
}

absl::Status Client::Update(std::string_view table, std::span<const SliceId> ids, const Arrays& values,
                            const UpdateOptions& options) const {
  return CatchOutOfMemory([&] {
    return SendUpdate(
        *connection_,
        {.table = std::string(table), .ids = ids, .fields = values, .offset = options.offset, .reduce = options.reduce},
        options.timeout);
  });
}

absl::StatusOr<int64_t> Client::Publish(std::string_view name, const Arrays& arrays, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<int64_t> {
    RR_RETURN_IF_ERROR(CheckWeights(name, arrays));
    RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
    return call.transport->Publish(name, arrays, call.wait);
  });
}

absl::StatusOr<Weights> Client::Fetch(std::string_view name, int64_t newer_than, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<Weights> {
    RR_RETURN_IF_ERROR(CheckName("weights", name));
    RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
    RR_ASSIGN_OR_RETURN(WeightSet weights, call.transport->Fetch(name, newer_than, call.wait));
    Weights fetched{weights.version, {}};
    for (const auto& [array_name, array] : weights.arrays) {
      if (array_name == Weights::kStructureName) {
        fetched.structure.assign(reinterpret_cast<const char*>(array.bytes()), array.size_bytes());
      } else {
        fetched.arrays.Add(array_name, array);
      }
    }
    return fetched;
  });
}

absl::StatusOr<std::string> Client::Checkpoint(Timeout timeout) const {
  return CatchOutOfMemory([&] { return Save(*connection_, "", timeout); });
}

absl::StatusOr<std::string> Client::Checkpoint(std::string_view name, Timeout timeout) const {
  return CatchOutOfMemory([&]() -> absl::StatusOr<std::string> {
    RR_RETURN_IF_ERROR(CheckCheckpointName(name));
    return Save(*connection_, std::string(name), timeout);
  });
}

absl::Status Client::Close(Timeout timeout) const {
  return CatchOutOfMemory([&] { return connection_->Close(timeout); });
}

}  // namespace replayring
