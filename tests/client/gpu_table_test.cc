// GPU tables on each transport: large batches, several devices, and failures.
#include "absl/cleanup/cleanup.h"
#include "tests/support/gpu_support.h"

namespace replayring::test {
namespace {

using absl::StatusCode;

RR_ON_EACH_TRANSPORT(GpuTableTest);

testing::AssertionResult Serves(const Client& client, const std::string& table, const Array& rows) {
  return SameBits(Ok(ReadSteps(client, table, 0, {.length = rows.shape()[1]})).at("x"), rows);
}

// More parts than a download keeps in flight, and more chunks than an upload, with a ragged end.
TEST_P(GpuTableTest, ABatchOfManyMebibytesArrivesWhole) {
  EXPECT_TRUE(Serves(client_, "t", FillTable(client_, "t", "cuda:0", 5, (1 << 20) + 4112)));
}

TEST_P(GpuTableTest, AnOutArrayMayBeOnAnyDeviceWithAnyStrides) {
  for (const char* device : {"cpu", "cuda:0", "cuda:1"}) {
    const Array rows = FillTable(client_, "t", device);
    const Array zeros = Zeros(DType::kUInt8, {24, 8});
    for (const Array& memory : {ToGpu(zeros), ToGpu(zeros, {.gpu = 1}), zeros}) {
      const Array out = memory.View({1, 8, 24}, {0, 1, 8});
      const Batch batch = Ok(ReadSteps(client_, "t", 0, {.length = 8, .out = {{"x", out}}}));
      EXPECT_EQ(batch.at("x").bytes(), out.bytes());
      EXPECT_TRUE(SameBits(out, rows)) << device;
    }
    Ok(client_.DeleteTable("t"));
  }
}

TEST_P(GpuTableTest, OneClientReadsTablesOnTwoGpus) {
  const Array first = FillTable(client_, "first", "cuda:0", 8, 5);
  const Array second = FillTable(client_, "second", "cuda:1", 8, 6);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(Serves(client_, "second", second));
    EXPECT_TRUE(Serves(client_, "first", first));
  }
  EXPECT_EQ(Ok(ReadSteps(client_, "second", 0)).at("x").gpu().value_or(-1), GetParam() == "grpc" ? -1 : 1);
}

TEST_P(GpuTableTest, EmptyGpuInputsStoreNothing) {
  Ok(client_.CreateTable({"t", {{"x", DType::kFloat32, {2}}}, 2, 8, "cuda:0"}));
  Writer writer = Ok(client_.NewWriter("t", 2));
  Ok(writer.Extend({{"x", ToGpu(Zeros(DType::kFloat64, {2, 0, 2}))}}));
  Ok(writer.Append({{"x", ToGpu(Zeros(DType::kFloat64, {2, 2}))}}, {.mask = ToGpu(Zeros(DType::kBool, {2}))}));
  Ok(writer.Flush());
  EXPECT_EQ(Ok(client_.Info("t")).appended, 0);
}

TEST_P(GpuTableTest, AMissingGpuIsRefusedAndNotReplacedByTheCpu) {
  EXPECT_THAT(client_.CreateTable({"t", {{"x"}}, 1, 8, "cuda:2"}),
              Fails(StatusCode::kFailedPrecondition, "there is no cuda:2; the process sees 2 GPUs"));
  EXPECT_THAT(Ok(client_.Tables()), testing::IsEmpty());
  EXPECT_TRUE(Serves(client_, "t", FillTable(client_, "t", "cuda:0")));
}

TEST_P(GpuTableTest, ATableOrBatchTooLargeForTheGpuIsRefusedAndOthersAreServed) {
  const Array rows = FillTable(client_, "t", "cuda:0", 2, 1 << 16);
  const auto too_large = Fails(StatusCode::kResourceExhausted, "of GPU memory, but cuda:0 has");
  EXPECT_THAT(client_.CreateTable({"huge", {{"x", DType::kUInt8, {1 << 20}}}, 1, 1 << 14, "cuda:0"}), too_large);
  EXPECT_THAT(client_.Sample("t", {.batch_size = 1 << 18}), too_large);
  EXPECT_TRUE(Serves(client_, "t", rows));
}

TEST_P(GpuTableTest, AFailedGatherIsReportedAndHarmsNoTable) {
  const Array on_gpu = FillTable(client_, "gpu", "cuda:0");
  const Array on_cpu = FillTable(client_, "cpu", "cpu");
  {
    SimulateFailure(true);
    const absl::Cleanup mend = [] { SimulateFailure(false); };
    EXPECT_THAT(ReadSteps(client_, "gpu", 0), Fails(StatusCode::kFailedPrecondition, "cannot launch a GPU kernel"));
    EXPECT_TRUE(Serves(client_, "cpu", on_cpu));
  }
  EXPECT_TRUE(Serves(client_, "gpu", on_gpu));
}

TEST_P(GpuTableTest, ATableWhoseAppendFailedNeverServesTheMissingRows) {
  const Array rows = FillTable(client_, "broken", "cuda:0");
  const Array other = FillTable(client_, "other", "cuda:0");
  const auto failed = Fails(StatusCode::kFailedPrecondition, "cannot launch a GPU kernel");
  {
    Writer writer = Ok(client_.NewWriter("broken", 1));
    SimulateFailure(true);
    const absl::Cleanup mend = [] { SimulateFailure(false); };
    absl::Status status = writer.Extend({{"x", rows}});
    status.Update(writer.Close());
    EXPECT_THAT(status, failed);
  }
  EXPECT_THAT(ReadSteps(client_, "broken", 8), failed);
  EXPECT_TRUE(Serves(client_, "other", other));
  Ok(client_.DeleteTable("broken"));
  EXPECT_TRUE(Serves(client_, "broken", FillTable(client_, "broken", "cuda:0")));
}

TEST_P(GpuTableTest, AnotherThreadMayCaptureACudaGraphMeanwhile) {
  SimulateCapture(true);
  const absl::Cleanup end = [] { SimulateCapture(false); };
  EXPECT_TRUE(Serves(client_, "t", FillTable(client_, "t", "cuda:0")));
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  cuThreadExchangeStreamCaptureMode(&mode);
  EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL) << "the caller's own mode is restored";
}

}  // namespace
}  // namespace replayring::test
