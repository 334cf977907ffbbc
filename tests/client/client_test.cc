// The C++ API on every transport. The Python suite goes further; these also run under the sanitizers.
#include <atomic>
#include <future>
#include <set>

#include "tests/support/transports.h"

namespace replayring::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

RR_ON_EACH_TRANSPORT(ClientTest);

std::set<int64_t> Starts(const Client& client, int64_t length) {
  const std::vector<int64_t> starts =
      Values<int64_t>(Ok(client.Sample("t", {.batch_size = 500, .length = length, .seed = 1})).start());
  return {starts.begin(), starts.end()};
}

TEST_P(ClientTest, SlicesAvoidOverwrittenStepsAndEpisodeEnds) {
  EXPECT_EQ(client_.transport(), GetParam());
  Ok(client_.CreateTable(CountingTable(1, 10)));
  Writer writer = Ok(client_.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, 6, /*finish=*/true);
  AppendCounting(writer, 0, 6, 6, /*finish=*/true);
  Ok(writer.Flush());
  EXPECT_THAT(Starts(client_, 4), ElementsAre(2, 6, 7, 8));
}

TEST_P(ClientTest, ARefusedCallStoresNothing) {
  Ok(client_.CreateTable({"t", {{"a", DType::kInt64}, {"b", DType::kUInt8, {2}}}, 1, 4}));
  Writer writer = Ok(client_.NewWriter("t", 1));
  const Array one = Own<int64_t>({1}, {1});
  const Array pair = Own<int64_t>({2, 3}, {1, 2});
  const auto refused = [](const char* text) { return Fails(StatusCode::kInvalidArgument, text); };
  EXPECT_THAT(writer.Append({{"a", one}}), refused("field \"b\": missing"));
  EXPECT_THAT(writer.Append({{"a", one}, {"b", one}}), refused("expected uint8[1, 2] (1 environment), got int64[1]"));
  EXPECT_THAT(writer.Append({{"a", one}, {"b", pair}, {"c", one}}), refused("field \"c\": no such field"));
  EXPECT_THAT(writer.Append({{"a", one}, {"b", Own<int64_t>({2, 300}, {1, 2})}}), refused("300 does not fit uint8"));
  EXPECT_THAT(writer.Append({{"a", Own<double>({1.5}, {1})}, {"b", pair}}), refused("expected int64, got float64"));
  EXPECT_THAT(writer.Append({{"a", one}, {"b", pair}}, {.is_terminal = true}), refused("without is_last"));
  Ok(writer.Append({{"a", Own<int64_t>({9}, {1})}, {"b", pair}}));
  Ok(writer.Close());
  EXPECT_EQ(Ok(client_.Info("t")).appended, 1);
  EXPECT_THAT(Values<int64_t>(Ok(client_.Sample("t", {.batch_size = 1})).at("a")), ElementsAre(9));
}

TEST_P(ClientTest, NegativeStridesWorkInAndOut) {
  Ok(client_.CreateTable({"t", {{"x", DType::kInt32, {2}}}, 1, 4}));
  std::vector<int32_t> in = {5, 4, 3, 2, 1, 0};
  Writer writer = Ok(client_.NewWriter("t", 1));
  Ok(writer.Extend({{"x", Array(&in.back(), DType::kInt32, {1, 3, 2}, {0, -8, -4})}}));
  Ok(writer.Flush());
  std::vector<int32_t> out(6);
  Ok(client_.Sample(
      "t", {.batch_size = 1, .length = 3, .out = {{"x", Array(&out[4], DType::kInt32, {1, 3, 2}, {0, -8, 4})}}}));
  EXPECT_THAT(out, ElementsAre(4, 5, 2, 3, 0, 1));
  EXPECT_THAT(client_.Sample(
                  "t", {.batch_size = 1, .length = 3, .out = {{"x", Array::Of(std::as_const(out).data(), {1, 3, 2})}}}),
              Fails(StatusCode::kInvalidArgument, "read-only"));
}

TEST_P(ClientTest, LargePayloadsArriveWholeAndOutliveTheServer) {
  constexpr int64_t kRows = 900'001;
  Ok(client_.CreateTable(CountingTable(1, kRows)));
  Writer writer = Ok(client_.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, kRows, /*finish=*/false);
  Ok(writer.Close());
  const Batch batch = Ok(client_.Sample("t", {.batch_size = 1, .length = kRows}));
  EXPECT_EQ(Ok(client_.Publish("w", batch.fields())), 1);
  const Weights weights = Ok(client_.Fetch("w"));
  Ok(client_.Close());
  server_.Stop();
  EXPECT_TRUE(Values<int64_t>(batch.at("k")) == Values<int64_t>(batch.steps()));
  EXPECT_TRUE(Values<int64_t>(weights.arrays.at("k")) == Values<int64_t>(batch.steps()));
}

TEST_P(ClientTest, WhatCannotFitIsRefusedWithoutOverflow) {
  constexpr int64_t kBig = int64_t{1} << 40;
  EXPECT_THAT(client_.CreateTable({"t", {{"x", DType::kFloat64, {kBig, kBig}}}, 1 << 20, 1 << 30}),
              Fails(StatusCode::kResourceExhausted, "over 1 EiB"));
  Ok(client_.CreateTable({"t", {{"x", DType::kFloat64, {1 << 16}}}, 1, 4}));
  EXPECT_THAT(client_.Sample("t", {.batch_size = 1 << 22, .length = INT32_MAX, .boundary = Boundary::kPad}),
              Fails(StatusCode::kResourceExhausted, "over 1 EiB"));
  const std::array<int64_t, 2> numbers = {0, INT64_MAX};
  EXPECT_THAT(client_.Read("t", {&numbers[0], 1}, {&numbers[1], 1}, {.length = 4}),
              Fails(StatusCode::kNotFound, "not all are written yet"));
}

// Starts a Sample on an empty table, and returns once that is waiting.
std::future<absl::Status> StartWaiting(const Server& server, const std::string& transport, std::atomic<bool>& interrupt,
                                       std::optional<Client>& client) {
  const auto waiting = std::make_shared<std::atomic<bool>>(false);
  const ClientOptions options{.transport = transport, .timeout = 60, .interrupted = [waiting, &interrupt] {
                                *waiting = true;
                                waiting->notify_all();
                                return interrupt.load();
                              }};
  client = Ok(transport == "local" ? server.client(options) : Connect(server.address(), options));
  Ok(client->CreateTable(CountingTable(1, 4)));
  *waiting = false;
  auto result =
      std::async(std::launch::async, [copy = *client] { return copy.Sample("t", {.batch_size = 1}).status(); });
  waiting->wait(false);
  return result;
}

TEST_P(ClientTest, AWaitEndsOnInterruptCloseDeletionOrData) {
  std::atomic<bool> interrupt = false;
  std::optional<Client> waiter;
  std::future<absl::Status> result = StartWaiting(server_, GetParam(), interrupt, waiter);
  interrupt = true;
  EXPECT_THAT(result.get(), Fails(StatusCode::kCancelled, "interrupted"));
  interrupt = false;

  result = StartWaiting(server_, GetParam(), interrupt, waiter);
  if (waiter) Ok(waiter->Close());
  EXPECT_THAT(result.get(), Fails(StatusCode::kFailedPrecondition, "the client is closed"));

  result = StartWaiting(server_, GetParam(), interrupt, waiter);
  Ok(client_.DeleteTable("t"));
  EXPECT_THAT(result.get(), Fails(StatusCode::kNotFound, "table \"t\""));

  result = StartWaiting(server_, GetParam(), interrupt, waiter);
  Writer writer = Ok(client_.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, 1, /*finish=*/false);
  EXPECT_EQ(result.get(), absl::OkStatus());
}

TEST_P(ClientTest, AStreamSurvivesATimeoutAndEndsWhenClosed) {
  Ok(client_.CreateTable(CountingTable(1, 100)));
  BatchStream stream = Ok(client_.Stream("t", {.batch_size = 8, .seed = 5}));
  EXPECT_THAT(stream.Next(0.01), Fails(StatusCode::kDeadlineExceeded, "table \"t\""));
  Writer writer = Ok(client_.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, 100, /*finish=*/false);
  const std::vector<int64_t> first = Values<int64_t>(Ok(stream.Next()).at("k"));
  EXPECT_EQ(first, Values<int64_t>(Ok(client_.Sample("t", {.batch_size = 8, .seed = 5})).at("k")));
  EXPECT_NE(first, Values<int64_t>(Ok(stream.Next()).at("k")));
  stream.Close();
  EXPECT_THAT(stream.Next(), Fails(StatusCode::kOutOfRange, "closed"));
}

TEST(RestartTest, AWriterReportsTheLostStepsOnceAndCarriesOn) {
  std::optional<Server> server = Ok(Server::Start({CountingTable(1, 10)}));
  const std::string address = server->address();
  const Client client = Ok(Connect(address, {.timeout = 60}));
  Writer writer = Ok(client.NewWriter("t", 1));
  AppendCounting(writer, 0, 0, 3, /*finish=*/false);
  Ok(writer.Flush());
  Ok(client.Sample("t", {.batch_size = 1}));
  server.reset();
  AppendCounting(writer, 0, 10, 2, /*finish=*/false);
  EXPECT_THAT(writer.Flush(0.2), Fails(StatusCode::kUnavailable, address));

  server = Ok(Server::Start({CountingTable(1, 10)}, {.address = address}));
  EXPECT_THAT(writer.Flush(), Fails(StatusCode::kDataLoss, "lost 3 steps"));
  Ok(writer.Flush());
  const Batch batch = Ok(client.Sample("t", {.batch_size = 1, .length = 2}));
  EXPECT_THAT(Values<int64_t>(batch.at("k")), ElementsAre(10, 11));
  EXPECT_THAT(Values<bool>(batch.is_first()), ElementsAre(true, false));
}

}  // namespace
}  // namespace replayring::test
