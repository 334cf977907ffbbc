#include "tests/fuzz/requests.h"

#include <google/protobuf/text_format.h>

#include "core/base/status.h"
#include "tests/fuzz/fixture.h"
#include "wire/codec.h"

namespace replayring::fuzz {
namespace {

template <typename Request>
Request FromText(const std::string& text) {
  Request request;
  RR_CHECK(google::protobuf::TextFormat::ParseFromString(text, &request));
  return request;
}

template <typename Request>
std::string Serialized(const std::string& text) {
  return FromText<Request>(text).SerializeAsString();
}

template <typename Request>
std::string OnTable(const std::string& table) {
  return Serialized<Request>(fmt::format("table: '{}'", table));
}

std::string AppendTo(const std::string& table, const std::string& more) {
  auto request = FromText<v1::AppendRequest>(more + R"(
      writer_id: 1 sequence: 1 envs: [0, 1] lengths: [3, 1] calls: [1, 1]
      fields {name: 'obs/a' dtype: D_TYPE_UINT8 shape: [4, 3]}
      fields {name: 'obs/b' dtype: D_TYPE_FLOAT16 shape: 4 offset: 12}
      fields {name: 'reward' dtype: D_TYPE_FLOAT32 shape: 4 offset: 20}
      flags {dtype: D_TYPE_UINT8 shape: 4 offset: 36})");
  request.set_table(table);
  request.set_payload(std::string(37, '\0') + '\4' + std::string(2, '\0'));
  return request.SerializeAsString();
}

template <typename Request>
std::string Asking(const v1::Query& query) {
  Request request;
  *request.mutable_query() = query;
  return request.SerializeAsString();
}

// Makes a table again under another name, fills it and draws from it.
std::vector<Call> LifeOf(Table table) {
  table.name = "new";
  v1::CreateTableRequest create;
  EncodeTable(table, *create.mutable_table());
  return {{"CreateTable", {create.SerializeAsString()}},
          {"OpenWriter", {Serialized<v1::OpenWriterRequest>("table: 'new' writer_id: 1 count: 2")}},
          {"Append", {AppendTo("new", "")}},
          {"CloseWriter", {Serialized<v1::CloseWriterRequest>("table: 'new' writer_id: 1")}},
          {"GetTable", {OnTable<v1::GetTableRequest>("new")}}};
}

}  // namespace

std::vector<v1::Query> Queries() {
  std::vector<v1::Query> queries;
  for (const char* text : {
           "table: 'plain' draw {batch_size: 3 seed: 1 batch_index: 1} length: 2 timeout_seconds: 1",
           "table: 'plain' draw {batch_size: 2 seed: 1 boundary: BOUNDARY_PAD} length: 5 time_major: true",
           "table: 'plain' draw {batch_size: 2 seed: 1 boundary: BOUNDARY_CROSS} length: 2 fields: 'obs'"
           "stack {field: 'obs/a' frames: 2 pad: STACK_PAD_ZERO}",
           "table: 'plain' draw {batch_size: 2 seed: 1} transitions {n_step: 3 gamma: 0.5 reward: 'reward'}",
           "table: 'plain' read {envs: [0, 1] starts: [2, 7]} length: 3 "
           "expected {name: 'reward' dtype: D_TYPE_FLOAT32 shape: [2, 3]}",
           "table: 'per' draw {batch_size: 4 seed: 1 sampler: 'slices'} stack {field: 'obs' frames: 2}",
           "table: 'per' draw {batch_size: 4 seed: 1 sampler: 'steps'} transitions {}",
           "table: 'fifo' draw {batch_size: 2 sampler: 'block'}",
           "table: 'fifo' draw {batch_size: 20 sampler: 'drop' min_batch_size: 1}",
       }) {
    queries.push_back(FromText<v1::Query>(text));
  }
  return queries;
}

std::vector<v1::UpdateRequest> Updates() {
  constexpr std::array<int64_t, 5> kRestOfIdAndValue = {1, 6, 3, 3, int64_t{1} << 62};
  std::vector<v1::UpdateRequest> updates;
  for (const std::string text : {
           "sampler: 'slices' priorities {dtype: D_TYPE_FLOAT64 shape: 1 offset: 40} sender_id: 1 sequence: 1",
           "fields {name: 'reward' dtype: D_TYPE_FLOAT32 shape: [1, 2] offset: 40} offset: 1 reduce: REDUCE_ADD",
           "fields {name: 'obs/b' dtype: D_TYPE_INT16 shape: [1, 3] offset: 40}",
       }) {
    updates.push_back(FromText<v1::UpdateRequest>(text + " table: 'per' ids {dtype: D_TYPE_INT64 shape: [1, 5]}"));
    updates.back().set_payload(
        std::string(kIdOfPer).append(reinterpret_cast<const char*>(&kRestOfIdAndValue), sizeof(kRestOfIdAndValue)));
  }
  return updates;
}

std::vector<std::vector<Call>> Conversations() {
  const std::string priorities = "priorities {name: 'steps' dtype: D_TYPE_FLOAT64 shape: 4 offset: 3}";
  std::vector<std::vector<Call>> all = {
      {{"GetServer", {""}}, {"GetStats", {""}}, {"ListTables", {""}}},
      {{"Checkpoint", {Serialized<v1::CheckpointRequest>("timeout_seconds: 1")}}},
      {{"ClearTable", {OnTable<v1::ClearTableRequest>("fifo")}}, {"Append", {AppendTo("fifo", "")}}},
      {{"DeleteTable", {OnTable<v1::DeleteTableRequest>("per")}}},
      {{"CloseWriter", {Serialized<v1::CloseWriterRequest>("table: 'per' writer_id: 1")}},
       {"OpenWriter", {Serialized<v1::OpenWriterRequest>("table: 'per' writer_id: 2 envs: [1, 0] resume_run_id: 1")}}},
      {{"Append", {AppendTo("per", priorities), Serialized<v1::AppendRequest>("table: 'per' writer_id: 1")}}},
      {{"Append", {AppendTo("plain", "payload_size: 42"), Serialized<v1::AppendRequest>("payload: 'ab'")}}},
      {{"CheckAppend", {Serialized<v1::CheckAppendRequest>(R"(table: 'fifo' envs: 1 lengths: 2 flags: '\0\4')")}}},
      {{"Publish",
        {Serialized<v1::PublishRequest>(
            "name: 'policy' request_id: 1 arrays {name: 'w' dtype: D_TYPE_INT16 shape: [2, 1]} payload: 'abcd'")}},
       {"Fetch", {Serialized<v1::FetchRequest>("name: 'policy' newer_than: 1 timeout_seconds: 1")}}},
  };
  const std::string from_queue = "query {table: 'fifo' draw {batch_size: 1 sampler: 'block'}}";
  all.push_back({{"StreamSample",
                  {Serialized<v1::StreamSampleRequest>(from_queue + "hold {holder_id: 1 number: 1}"),
                   Serialized<v1::StreamSampleRequest>("hold {holder_id: 1 confirmed: 2}")}},
                 {"Settle", {Serialized<v1::SettleRequest>("holder_id: 1 confirmed: 2 put_back: [1, 3]")}}});
  for (const Table& table : SmallTables()) all.push_back(LifeOf(table));
  for (const v1::UpdateRequest& update : Updates()) all.push_back({{"Update", {update.SerializeAsString()}}});
  for (const v1::Query& query : Queries()) {
    all.push_back({{"Sample", {Asking<v1::SampleRequest>(query)}}});
    if (!query.has_draw()) continue;
    all.push_back({{"Weigh", {Asking<v1::WeighRequest>(query)}}, {"Charge", {Asking<v1::ChargeRequest>(query)}}});
    all.push_back({{"StreamSample", {Asking<v1::StreamSampleRequest>(query)}}});
  }
  return all;
}

}  // namespace replayring::fuzz
