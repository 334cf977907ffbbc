#include "tests/fuzz/fixture.h"

#include <new>
#include <numeric>

#include "absl/strings/str_replace.h"
#include "core/base/log.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/request/schema.h"
#include "core/request/step_flags.h"

namespace replayring::fuzz {
namespace {

constexpr int64_t kMemoryLimit = 1 << 20;
constexpr int64_t kTransitLimit = 4 << 20;

Array Zeros(DType dtype, const Shape& shape) {
  const auto memory = std::make_shared<std::vector<std::byte>>(SizeProduct(DTypeSize(dtype), shape));
  return {memory->data(), dtype, shape, {}, memory};
}

absl::StatusOr<BatchData> SampleNow(TableStore& store, const Query& query) {
  Wait wait(0);
  return store.Sample(query, {}, AllocateExactly, wait);
}

}  // namespace

std::vector<Table> SmallTables() {
  const std::vector<Field> fields = {{"obs/a", DType::kUInt8, {3}}, {"obs/b", DType::kFloat16}, {"reward"}};
  std::vector<Table> tables = {{"plain", fields, 2, 8}, {"per", fields, 2, 12}, {"fifo", fields, 2, 16}};
  tables[1].samplers = {{"slices", Prioritized{.length = 3, .boundary = Boundary::kPad, .period = 2, .history = 1}},
                        {"steps", Prioritized{.n_step = 2}}};
  tables[2].samplers = {{"block", Queue{.length = 3, .period = 2}},
                        {"drop", Queue{2, 1, Boundary::kEpisode, 1, OnFull::kDrop}}};
  tables[2].limiter = SamplesPerInsert{.ratio = 1, .tolerance = 30};
  return tables;
}

std::shared_ptr<Database> EmptyDatabase() {
  static const std::shared_ptr<Executor> kExecutor = MakeTbbExecutor(1);
  SetLogLevel("off");
  return Database::Create({.executor = kExecutor, .memory_limit = kMemoryLimit, .transit_limit = kTransitLimit})
      .value();
}

std::shared_ptr<Database> FilledDatabase() {
  std::shared_ptr<Database> database = EmptyDatabase();
  for (const Table& table : SmallTables()) {
    RR_CHECK(database->CreateTable(table).ok());
    RR_CHECK(AppendSteps(*database->Find(table.name).value()).ok());
  }
  RR_CHECK(database->weights().Publish("policy", {{"w", Zeros(DType::kFloat32, {2, 2})}}, 0).ok());
  return database;
}

absl::Status AppendSteps(TableStore& store) {
  constexpr int32_t kRows = 10;
  constexpr std::array<uint8_t, kRows> kFlags = {0, 0, 0, kStepLast | kStepTerminal, 0, kStepLast};
  RR_ASSIGN_OR_RETURN(const LeaseState lease, store.OpenLease({.writer_id = 1, .count = 2}));
  for (const int64_t leased : lease.envs) {
    const auto env = static_cast<int32_t>(leased);
    Steps steps{{&env, 1}, {&kRows, 1}, Array::Of(kFlags.data(), {kRows}), {}};
    for (Field field : store.table().fields) {
      field.shape.insert(field.shape.begin(), kRows);
      steps.fields.Add(field.name, Zeros(field.dtype, field.shape));
    }
    Wait wait(0);
    RR_RETURN_IF_ERROR(store.Append(1, 0, steps, wait));
  }
  return absl::OkStatus();
}

void SampleAll(TableStore& store) {
  const std::string& name = store.table().name;
  const TransitionRequest transitions{std::nullopt, 0.5, "reward"};
  std::vector<Query> queries;
  for (const Boundary boundary : {Boundary::kEpisode, Boundary::kCross, Boundary::kPad}) {
    queries.push_back({.table = name, .slices = DrawRequest{8, boundary, 0}, .length = 3, .stack = {{"obs", 2}}});
  }
  queries.push_back({.table = name, .slices = DrawRequest{8, {}, 0}, .transitions = transitions});
  for (const Sampler& sampler : store.table().samplers) {
    DrawRequest draw{.batch_size = 4, .seed = 0, .sampler = sampler.name};
    if (std::holds_alternative<Queue>(sampler.kind)) draw.min_batch_size = 0;
    queries.push_back({.table = name, .slices = draw});
    queries.push_back({.table = name, .slices = draw, .transitions = transitions});
  }
  for (const Query& query : queries) {
    if (absl::StatusOr<BatchData> batch = SampleNow(store, query); batch.ok()) {
      if (batch->delivery != nullptr) batch->delivery->Confirm();
      ReadAll(*std::move(batch));
    }
  }
}

void ReadAll(const Array& array) {
  const std::string copy(reinterpret_cast<const char*>(array.bytes()), array.size_bytes());
  [[maybe_unused]] const volatile char last = copy.empty() ? '\0' : copy.back();
}

void ReadAll(BatchData batch) {
  batch.Complete();
  for (const auto& [name, array] : batch.fields) ReadAll(array);
  for (const auto& [name, array] : batch.next) ReadAll(array);
  for (const Array& array : {batch.flags, batch.envs, batch.starts, batch.probabilities, batch.rows, batch.discounts}) {
    ReadAll(array);
  }
}

std::string WithTableId(std::string_view input, Database& database) {
  const int64_t first = 0;
  const Query query{.table = "per", .slices = NamedSlices{{&first, 1}, {&first, 1}}};
  const uint64_t id = SampleNow(*database.Find("per").value(), query).value().table_id;
  return absl::StrReplaceAll(std::string(input),
                             {{std::string(kIdOfPer), std::string(reinterpret_cast<const char*>(&id), sizeof(id))}});
}

absl::StatusOr<Buffer> AllocateExactly(int64_t bytes) {
  constexpr std::align_val_t kAlignment{kCacheLine};
  if (bytes > kTransitLimit) return ResourceExhausted("too large");
  return Buffer(static_cast<std::byte*>(operator new(bytes, kAlignment)),
                [](std::byte* memory) { operator delete(memory, kAlignment); });
}

}  // namespace replayring::fuzz
