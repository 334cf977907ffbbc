#include "replayring/client.h"

#include <algorithm>

#include "client/connection.h"
#include "client/stream_impl.h"
#include "client/writer_impl.h"
#include "core/kernels/cpu/convert.h"
#include "core/random.h"
#include "core/schema.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"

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

// Whether two of the array's elements may share memory, as those of a broadcast or a sliding window do.
bool MayOverlapItself(const Array& array) {
  absl::InlinedVector<std::pair<int64_t, int64_t>, 6> axes;
  for (size_t i = 0; i < array.rank(); ++i) {
    if (array.shape()[i] > 1) axes.emplace_back(std::abs(array.strides()[i]), array.shape()[i]);
  }
  std::ranges::sort(axes);
  int64_t extent = DTypeSize(array.dtype());
  for (const auto& [stride, size] : axes) {
    if (stride < extent) return array.size() > 0;
    extent += stride * (size - 1);
  }
  return false;
}

absl::StatusOr<Batch> Gather(const Connection& connection, Query query, const Arrays& out, Timeout timeout) {
  for (const auto& [name, array] : out) {
    const auto shares_start = [&array = array](const Arrays::value_type& other) {
      return &other.second != &array && other.second.bytes() == array.bytes() && array.size() > 0;
    };
    if (!array.writable() || MayOverlapItself(array) || std::ranges::any_of(out, shares_start)) {
      return InvalidArgument("table {}, field {}: the `out` array is {}", Quote(query.table), Quote(name),
                             array.writable() ? "one whose elements share memory with others" : "read-only");
    }
    query.expected.push_back({name, array.dtype(), array.shape()});
  }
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
  return Batch(std::move(batch));
}

// For SampleOptions and StreamOptions.
template <typename Options>
Query DrawQuery(std::string_view table, const Options& options) {
  return {.table = std::string(table),
          .slices = UniformDraw{.batch_size = options.batch_size, .boundary = options.boundary, .seed = options.seed},
          .length = options.length,
          .fields = options.fields,
          .time_major = options.time_major};
}

}  // namespace

std::string_view Client::transport() const { return connection_->transport_name(); }

absl::Status Client::CreateTable(const Table& table, Timeout timeout) const {
  RR_RETURN_IF_ERROR(table.Validate());
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
  return call.transport->CreateTable(table, call.wait);
}

absl::Status Client::DeleteTable(std::string_view table, Timeout timeout) const {
  RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection_, table, timeout));
  return call.transport->DeleteTable(table, call.wait);
}

absl::Status Client::Clear(std::string_view table, Timeout timeout) const {
  RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection_, table, timeout));
  return call.transport->Clear(table, call.wait);
}

absl::StatusOr<std::vector<std::string>> Client::Tables(Timeout timeout) const {
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
  return call.transport->Tables(call.wait);
}

absl::StatusOr<TableInfo> Client::Info(std::string_view table, Timeout timeout) const {
  RR_ASSIGN_OR_RETURN(Connection::Call call, BeginOn(*connection_, table, timeout));
  return call.transport->Info(table, call.wait);
}

absl::StatusOr<Writer> Client::NewWriter(std::string_view table, int64_t count, Timeout timeout) const {
  return OpenWriter(connection_, table, {.writer_id = RandomId(), .count = count}, timeout);
}

absl::StatusOr<Writer> Client::NewWriterFor(std::string_view table, const std::vector<int64_t>& envs,
                                            Timeout timeout) const {
  return OpenWriter(connection_, table, {.writer_id = RandomId(), .envs = envs}, timeout);
}

absl::StatusOr<Batch> Client::Sample(std::string_view table, const SampleOptions& options) const {
  return Gather(*connection_, DrawQuery(table, options), options.out, options.timeout);
}

absl::StatusOr<Batch> Client::Read(std::string_view table, std::span<const int64_t> envs,
                                   std::span<const int64_t> starts, const ReadOptions& options) const {
  return Gather(*connection_,
                {.table = std::string(table),
                 .slices = NamedSlices{envs, starts},
                 .length = options.length,
                 .fields = options.fields,
                 .time_major = options.time_major},
                options.out, options.timeout);
}

absl::StatusOr<BatchStream> Client::Stream(std::string_view table, const StreamOptions& options) const {
  if (options.prefetch < 0 || options.prefetch > kMaxPrefetch) {
    return InvalidArgument("prefetch must be from 0 to {}, got {}", kMaxPrefetch, options.prefetch);
  }
  const Query query = DrawQuery(table, options);
  RR_RETURN_IF_ERROR(CheckQuery(query));
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(options.timeout));
  RR_ASSIGN_OR_RETURN(const TableInfo info, call.transport->Info(table, call.wait));
  RR_RETURN_IF_ERROR(ResolveQuery(info.table, query).status());
  auto stream =
      MakeSharedUnlessForked<BatchStream::Impl>(connection_, call.transport, query, options.prefetch, options.timeout);
  RR_RETURN_IF_ERROR(connection_->Adopt(stream));
  return BatchStream(std::move(stream));
}

absl::StatusOr<int64_t> Client::Publish(std::string_view name, const Arrays& arrays, Timeout timeout) const {
  RR_RETURN_IF_ERROR(CheckWeights(name, arrays));
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
  return call.transport->Publish(name, arrays, call.wait);
}

absl::StatusOr<Weights> Client::Fetch(std::string_view name, int64_t newer_than, Timeout timeout) const {
  RR_RETURN_IF_ERROR(CheckName("weights", name));
  RR_ASSIGN_OR_RETURN(Connection::Call call, connection_->Begin(timeout));
  RR_ASSIGN_OR_RETURN(WeightSet weights, call.transport->Fetch(name, newer_than, call.wait));
  return Weights{weights.version, std::move(weights.arrays)};
}

absl::Status Client::Close(Timeout timeout) const { return connection_->Close(timeout); }

}  // namespace replayring
