// How batches and inputs are ordered with the caller's streams.
#include <set>

#include "absl/cleanup/cleanup.h"
#include "server/shm/shm_slots.h"
#include "tests/support/gpu_support.h"

namespace replayring::test {
namespace {

// On the transports whose batches stay on the GPU.
class GpuBatchOrderTest : public OnEachTransport {
 protected:
  Array Read(int64_t step) const { return Ok(ReadSteps(client_, "t", step)).at("x"); }

  // Far more batches than there are spare blocks, each gathered for real.
  void DrawOthers() const {
    TestGpu().batches().Trim();
    for (int i = 0; i < 30; ++i) {
      ASSERT_TRUE(SameBits(Ok(Read(1 + i % 7).UseOn(nullptr)), StepOf(rows_, 1 + i % 7)));
    }
  }

  void SetUp() override {
    if (const Event done = Ok(TestGpu().loans().Settle())) Ok(done->Await());
    TestGpu().batches().Trim();
  }

  const Array rows_ = FillTable(client_, "t", "cuda:0");
  UserStream learner_;
};

INSTANTIATE_TEST_SUITE_P(On, GpuBatchOrderTest, testing::Values("local", "shm"),
                         [](const auto& test) { return test.param; });

TEST_P(GpuBatchOrderTest, AStreamSeesTheBatchAndMetadataThatItIsHanded) {
  const Batch batch = Ok(ReadSteps(client_, "t", 5));
  EXPECT_TRUE(SameBits(learner_.Snapshot(Ok(batch.at("x").UseOn(learner_.get()))), StepOf(rows_, 5)));
  EXPECT_TRUE(SameBits(learner_.Snapshot(Ok(batch.steps().UseOn(learner_.get()))), Own<int64_t>({5}, {1, 1})));
}

TEST_P(GpuBatchOrderTest, ADeadBatchIsNotOverwrittenWhileAStreamHasYetToReadIt) {
  learner_.Hold();
  const Array seen = learner_.Snapshot(Ok(Read(0).UseOn(learner_.get())));
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, ADeadBatchWaitsForEveryStreamThatItWasHandedTo) {
  UserStream prompt;
  learner_.Hold();
  const Array seen = learner_.Snapshot(Ok(Ok(Read(0).UseOn(prompt.get())).UseOn(learner_.get())));
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, ADeadBatchWaitsForAStreamThatItWasNeverHandedTo) {
  UserStream first;
  learner_.Hold();
  const Array seen = [&] {
    const Array batch = Ok(Read(0).UseOn(first.get()));
    Ok(TestGpu().Follow(learner_.get(), Ok(TestGpu().Record(first.get()))));
    return learner_.Snapshot(batch);
  }();
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, ABusyStreamMayBeDestroyedBeforeItsBatch) {
  const Array seen = ToGpu(StepOf(rows_, 7), {.stream = learner_.get()});
  learner_.Hold();
  {
    const Array batch = Read(0);
    const Gpu::OwnedStream brief = Ok(TestGpu().NewStream());
    Ok(TestGpu().Follow(brief.get(), Ok(TestGpu().Record(learner_.get()))));
    Ok(batch.UseOn(brief.get()));
    const Array unseen = Array(batch.bytes(), batch.dtype(), batch.shape()).OnGpu(0, brief.get());
    Ok(CopyArray(unseen, seen.OnGpu(0, brief.get())));
    Ok(TestGpu().Follow(learner_.get(), Ok(TestGpu().Record(brief.get()))));
  }
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, ADriverWithoutEventsForAllStreamsReusesNothingEarly) {
  SimulateOldDriver(true);
  const absl::Cleanup update = [] { SimulateOldDriver(false); };
  const Array seen = learner_.Snapshot(Ok(Read(0).UseOn(learner_.get())));
  DrawOthers();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, ABatchMayDieAndAnotherBeDrawnWhileAGraphIsCaptured) {
  Array batch = Ok(Read(0).UseOn(learner_.get()));
  SimulateCapture(true);
  batch = Read(1);
  batch = Read(2);
  EXPECT_TRUE(SimulateCapture(false)) << "the capture was spoiled";
}

TEST_P(GpuBatchOrderTest, AHandOverDuringACaptureSaysWhyItFailedAndMayBeRepeated) {
  const Array batch = Read(1);
  const Array seen = learner_.Snapshot(Ok(Read(0).UseOn(learner_.get())));
  SimulateCapture(true);
  EXPECT_THAT(batch.UseOn(nullptr), Fails(absl::StatusCode::kFailedPrecondition, "captures a CUDA graph"));
  SimulateCapture(false);
  EXPECT_TRUE(SameBits(Ok(batch.UseOn(nullptr)), StepOf(rows_, 1)));
  DrawOthers();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, AHandOverWaitsForNoStreamAfterMoreBatchesHaveDiedThanAPoolKeeps) {
  std::vector<Array> kept(BlockPool::kMostBlocks + 14);
  for (Array& batch : kept) batch = Ok(Read(0).UseOn(nullptr));
  kept.clear();
  learner_.Hold();
  EXPECT_TRUE(SameBits(Ok(Read(1).UseOn(nullptr)), StepOf(rows_, 1)));
}

TEST_P(GpuBatchOrderTest, ABatchsMemoryIsReusedOnceItsStreamsAreDone) {
  std::set<std::byte*> places;
  for (int i = 0; i < 40; ++i) {
    const Array batch = Ok(Read(0).UseOn(learner_.get()));
    places.insert(batch.bytes());
    Ok(AwaitArray(batch));
  }
  EXPECT_LT(places.size(), 10);
}

TEST_P(GpuBatchOrderTest, BatchesPastTheSharedQuotaAreAsSafeAsTheOthers) {
  std::vector<Array> kept(ShmSlots::kMostHeld + 3);
  for (size_t i = 0; i < kept.size(); ++i) kept[i] = Read(i % 8);
  learner_.Hold();
  const Array seen = learner_.Snapshot(Ok(Read(0).UseOn(learner_.get())));
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
  for (size_t i = 0; i < kept.size(); ++i) ASSERT_TRUE(SameBits(kept[i], StepOf(rows_, i % 8))) << "batch " << i;
}

TEST_P(GpuBatchOrderTest, AHeldLearnerStallsNoAppend) {
  learner_.Hold();
  const Array seen = learner_.Snapshot(Ok(Read(0).UseOn(learner_.get())));
  Writer writer = Ok(client_.NewWriter("t", 1));
  for (int64_t step = 8; step < 40; ++step) {
    const Array row = StepOf(rows_, (step + 1) % 8);
    Ok(writer.Extend({{"x", step % 2 == 0 ? row : ToGpu(row)}}));
    Ok(writer.Flush());
    EXPECT_TRUE(SameBits(Read(step), row));
  }
  learner_.Release();
  EXPECT_TRUE(SameBits(seen, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, AnOutArrayIsFilledInTheOrderOfItsStreamWithoutTheHostWaiting) {
  const Array out = ToGpu(StepOf(rows_, 7), {.stream = learner_.get()});
  learner_.Hold();
  const Array before = learner_.Snapshot(out);
  Ok(ReadSteps(client_, "t", 0, {.out = {{"x", out}}}));
  const Array after = learner_.Snapshot(out);
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(before, StepOf(rows_, 7)));
  EXPECT_TRUE(SameBits(after, StepOf(rows_, 0)));
}

TEST_P(GpuBatchOrderTest, ABatchOutlivesItsServer) {
  const Array batch = Read(3);
  Ok(client_.Close());
  server_.Stop();
  EXPECT_TRUE(SameBits(learner_.Snapshot(Ok(batch.UseOn(learner_.get()))), StepOf(rows_, 3)));
}

TEST_P(GpuBatchOrderTest, ABatchOutlivesATableThatItWasWrittenTo) {
  const Batch batch = Ok(ReadSteps(client_, "t", 3));
  const Client local = Ok(server_.client());
  Ok(local.Update("t", batch.ids(), batch.fields()));
  Ok(Ok(local.NewWriter("t", 1)).Extend(batch.fields()));
  Ok(local.DeleteTable("t"));
  EXPECT_TRUE(SameBits(batch.at("x"), StepOf(rows_, 3)));
}

TEST_P(GpuBatchOrderTest, ADeadBatchIsNotOverwrittenWhileAnotherTableHasYetToStoreIt) {
  const Client other = LocalClient({"u", {{"x", DType::kUInt8, {24}}}, 1, 8, "cuda:0"});
  Writer writer = Ok(other.NewWriter("u", 1));
  const Array late = ToGpu(StepOf(rows_, 7), {.stream = learner_.get()});
  learner_.Hold();
  Ok(writer.Extend({{"x", late}}));
  Ok(writer.Extend({{"x", Read(0)}}));
  DrawOthers();
  learner_.Release();
  EXPECT_TRUE(SameBits(Ok(ReadSteps(other, "u", 1)).at("x"), StepOf(rows_, 0)));
}

class GpuLoansTest : public testing::Test {
 protected:
  // Lends a block that dies at once. The simulated GPU has 8 GiB.
  static std::weak_ptr<std::byte> LendAndDrop(GpuLoans& loans, int64_t bytes) {
    const Buffer memory = Ok(TestGpu().Allocate(bytes));
    GpuBlock(TestGpu(), memory, {}, bytes).LendThrough(loans);
    return memory;
  }

  void SetUp() override { Ok(TestGpu().loans().Settle()); }
};

TEST_F(GpuLoansTest, AtMostAGibibyteWaitsForTheNextHandOver) {
  const std::weak_ptr<std::byte> first = LendAndDrop(TestGpu().loans(), int64_t{600} << 20);
  EXPECT_FALSE(first.expired());
  LendAndDrop(TestGpu().loans(), int64_t{600} << 20);
  EXPECT_TRUE(first.expired());
}

TEST_F(GpuLoansTest, WhatWaitsIsGivenUpBeforeAnAllocationFails) {
  for (GpuLoans* loans : {&TestGpu().loans(), &TestGpu().reported_loans()}) {
    Ok(TestGpu().batches().Acquire(int64_t{768} << 20))->LendThrough(*loans);
    Ok(TestGpu().Allocate(int64_t{7680} << 20));
  }
}

TEST_F(GpuLoansTest, ABorrowerReleasesOnlyWhatItHadCounted) {
  GpuLoans& loans = TestGpu().reported_loans();
  const std::weak_ptr<std::byte> early = LendAndDrop(loans, 1);
  const int64_t count = loans.Count();
  const std::weak_ptr<std::byte> late = LendAndDrop(loans, 1);
  loans.Release(count);
  loans.Release(count);
  EXPECT_TRUE(early.expired());
  EXPECT_FALSE(late.expired());
}

// Of the producer's stream and the table's, one runs as far ahead of the other as it may.
class GpuInputOrderTest : public testing::TestWithParam<std::string> {
 protected:
  // For the two environments.
  Array Pair(DType dtype, int8_t first, int8_t second) const {
    const Array values = Zeros(dtype, {2});
    Ok(CopyArray(Own<int8_t>({first, second}, {2}), values));
    return ToGpu(values, {.stream = producer_.get()});
  }

  void ExpectFirstRing(const Array& input, const std::vector<int64_t>& expected) {
    producer_.Release();
    if (GetParam() == "producer") Ok(AwaitArray(input));
    const int64_t length = std::ssize(expected);
    EXPECT_TRUE(SameBits(Ok(ReadSteps(client_, "t", 0, {.length = length})).at("k"), Own(expected, {1, length})));
  }

  // The producer writes its array, hands it over, and at once writes it again.
  void ExpectReadBetweenWrites(DType dtype, const AppendOptions& options) {
    const Array input = Pair(dtype, 0, 0);
    const std::array values = {Pair(dtype, 1, 1), Pair(dtype, 2, 2), Pair(dtype, 3, 3)};
    Ok(AwaitArray(input));
    producer_.Hold();
    for (const Array& next : values) {
      producer_.QueueCopy(next, input);
      if (&next != &values.back()) Ok(writer_.Append({{"k", input}}, options));
    }
    ExpectFirstRing(input, {1, 2});
  }

  const Client client_ = LocalClient({"t", {{"k", DType::kInt64}}, 2, 8, "cuda:0"});
  Writer writer_ = Ok(client_.NewWriter("t", 2));
  UserStream producer_;
};

INSTANTIATE_TEST_SUITE_P(LedBy, GpuInputOrderTest, testing::Values("producer", "table"),
                         [](const auto& test) { return test.param; });

TEST_P(GpuInputOrderTest, AnInputIsReadBetweenItsProducersWritesWithoutTheHostWaiting) {
  ExpectReadBetweenWrites(DType::kInt64, {});
}

TEST_P(GpuInputOrderTest, AConvertedInputIsReadBetweenItsProducersWrites) {
  ExpectReadBetweenWrites(DType::kInt16, {});
}

TEST_P(GpuInputOrderTest, AMaskedInputIsReadBetweenItsProducersWrites) {
  ExpectReadBetweenWrites(DType::kInt64, {.mask = Own<bool>({true, false}, {2})});
}

TEST_P(GpuInputOrderTest, AnAppendThatWaitsForItsProducerKeepsItsOwnMask) {
  TestGpu().staging().Trim();
  const Array input = Pair(DType::kInt64, 1, 2);
  producer_.Hold();
  for (int i = 0; i < 20; ++i) Ok(writer_.Append({{"k", input}}, {.mask = Own<bool>({i == 0, i > 0}, {2})}));
  ExpectFirstRing(input, {1});
}

}  // namespace
}  // namespace replayring::test
