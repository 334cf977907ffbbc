// Snapshots and deliveries, one step at a time.
#include "core/table/snapshot.h"

#include "core/table/table_builder.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

// A ring of 128 steps, with two spare rows and a queue.
class SnapshotTest : public testing::Test {
 protected:
  void Open(OnFull on_full, int64_t steps) {
    table_.samplers.push_back({"fifo", Queue{.period = 1, .on_full = on_full}});
    store_ = Make();
    Ok(store_->OpenLease({.writer_id = 1, .count = 1}));
    while (head_ < steps) Ok(Append());
  }

  std::shared_ptr<TableStore> Make() {
    return Ok(TableStore::Create(table_, *budget_, std::make_shared<PlainThreads>(1)));
  }

  absl::Status Append(double timeout = 0) {
    const int32_t env = 0;
    const int32_t length = 1;
    Wait wait(timeout);
    const Steps steps{{&env, 1}, {&length, 1}, Own<uint8_t>({0}, {1}), {{"k", Own<int64_t>({head_}, {1})}}};
    absl::Status status = store_->Append(1, 0, steps, wait);
    if (status.ok()) ++head_;
    return status;
  }

  BatchData Take(int64_t count) {
    Wait wait(0);
    const Query query{.table = "t", .slices = DrawRequest{.batch_size = count, .sampler = "fifo", .min_batch_size = 0}};
    return Ok(store_->Sample(query, {}, ProcessPool()->allocator(), wait));
  }

  static std::vector<int64_t> ValuesOf(const BatchData& batch) { return Values<int64_t>(batch.fields.at("k")); }

  // Replaces the table with one that is built from the snapshot.
  void RestoreFrom(std::unique_ptr<Snapshot> snapshot) {
    store_ = Make();
    const std::unique_ptr<TableBuilder> builder = store_->Restore(snapshot->table());
    while (const std::optional<SavedRows> rows = Ok(snapshot->Next())) Ok(builder->Add(*rows));
    EXPECT_THAT(Ok(builder->Finish()), testing::IsEmpty());
  }

  Table table_ = CountingTable(1, 128);
  std::shared_ptr<MemoryBudget> budget_ = std::make_shared<MemoryBudget>(1 << 20, 1 << 20);
  std::shared_ptr<TableStore> store_;
  int64_t head_ = 0;
};

TEST_F(SnapshotTest, UnconfirmedSlicesGoBackToTheFrontInTheirOrder) {
  Open(OnFull::kBlock, 8);
  BatchData first = Take(2);
  const BatchData second = Take(2);
  BatchData third = Take(2);
  second.delivery->Confirm();
  first = {};
  third = {};
  EXPECT_EQ(store_->Info().sampled, 2);
  EXPECT_THAT(ValuesOf(Take(10)), ElementsAre(0, 1, 4, 5, 6, 7));
}

TEST_F(SnapshotTest, ABlockingQueueProtectsASliceUntilItIsConfirmed) {
  Open(OnFull::kBlock, 128);
  const BatchData all = Take(128);
  EXPECT_THAT(Append(), Fails(StatusCode::kDeadlineExceeded, "on their way to a learner"));
  all.delivery->Confirm();
  Ok(Append());
}

TEST_F(SnapshotTest, AnOverwrittenSliceIsDroppedOnlyIfItComesBack) {
  Open(OnFull::kDrop, 128);
  const BatchData kept = Take(1);
  BatchData returned = Take(2);
  for (int i = 0; i < 2; ++i) Ok(Append());
  kept.delivery->Confirm();
  EXPECT_EQ(store_->Info().dropped, 0);
  returned = {};
  EXPECT_EQ(store_->Info().dropped, 1);
  EXPECT_THAT(ValuesOf(Take(1)), ElementsAre(2));
}

TEST_F(SnapshotTest, TheLimiterRefundsABatchThatComesBack) {
  table_.limiter = SamplesPerInsert{1, SampleUnit::kSlices, 4};
  Open(OnFull::kDrop, 5);
  BatchData batch = Take(5);
  Ok(Append());
  batch = {};
  EXPECT_THAT(Append(), Fails(StatusCode::kDeadlineExceeded, "until 2 more slices are sampled"));
}

TEST_F(SnapshotTest, TheQueueIsAsItWasAtTheCut) {
  Open(OnFull::kBlock, 6);
  const BatchData delivered = Take(1);
  Take(2).delivery->Confirm();
  std::unique_ptr<Snapshot> snapshot = Ok(store_->TakeSnapshot(1));
  delivered.delivery->Confirm();
  Take(2).delivery->Confirm();
  Ok(Append());
  store_->Clear();
  Ok(Append());

  RestoreFrom(std::move(snapshot));
  const TableInfo info = store_->Info();
  EXPECT_EQ(std::tuple(info.steps, info.appended, info.sampled), std::tuple(6, 6, 2));
  EXPECT_THAT(ValuesOf(Take(10)), ElementsAre(0, 3, 4, 5));
}

TEST_F(SnapshotTest, AppendsUseTheSpareRowsAndThenWaitForIt) {
  Open(OnFull::kDrop, 300);
  std::unique_ptr<Snapshot> snapshot = Ok(store_->TakeSnapshot(1));
  for (int i = 0; i < 2; ++i) Ok(Append());
  EXPECT_THAT(Append(), Fails(StatusCode::kDeadlineExceeded, "a checkpoint has still to save"));

  RestoreFrom(std::move(snapshot));
  EXPECT_EQ(store_->Info().dropped, 300 - 128);
  const BatchData batch = Take(200);
  EXPECT_EQ(ValuesOf(batch), Values<int64_t>(batch.starts));
  EXPECT_EQ(std::pair(ValuesOf(batch).front(), ValuesOf(batch).back()), (std::pair<int64_t, int64_t>(172, 299)));
}

TEST_F(SnapshotTest, RowsThatAreOverwrittenAfterTheCutKeepTheirPriorities) {
  table_.samplers = {{"per", Prioritized{.alpha = 1}}};
  Open(OnFull::kDrop, 200);
  std::vector<SliceId> ids;
  std::vector<double> priorities;
  for (int64_t step = 72; step < 200; ++step) {
    ids.push_back({store_->id(), 0, step, 1, 1});
    priorities.push_back(step < 74 ? static_cast<double>(step - 71) : 0);
  }
  Wait wait(0);
  Ok(store_->Apply({.table = "t", .ids = ids, .priorities = Own(priorities, {128})}, ProcessPool()->allocator(), wait));
  std::unique_ptr<Snapshot> snapshot = Ok(store_->TakeSnapshot(1));
  for (int i = 0; i < 2; ++i) Ok(Append());

  RestoreFrom(std::move(snapshot));
  const Query query{.table = "t", .slices = DrawRequest{.batch_size = 20, .seed = 0, .sampler = "per"}};
  const BatchData batch = Ok(store_->Sample(query, {}, ProcessPool()->allocator(), wait));
  for (int64_t i = 0; const int64_t step : ValuesOf(batch)) {
    EXPECT_EQ(batch.probabilities.data<double>()[i++], static_cast<double>(step - 71) / 3);
  }
}

TEST_F(SnapshotTest, OneThatStallsIsGivenUpAndAppendsGoOn) {
  Open(OnFull::kDrop, 128);
  const std::unique_ptr<Snapshot> snapshot = Ok(store_->TakeSnapshot(1, {.limit = std::chrono::milliseconds(1)}));
  for (int i = 0; i < 10; ++i) Ok(Append(/*timeout=*/60));
  EXPECT_THAT(snapshot->Next(), Fails(StatusCode::kFailedPrecondition, "was given up"));
}

}  // namespace
}  // namespace replayring::test
