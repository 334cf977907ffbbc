// Leases and sequence numbers, with the ticks of the lease clock given by hand.
#include "core/request/schema.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

using absl::StatusCode;

class LeasesTest : public testing::Test {
 protected:
  absl::Status Append(uint64_t writer_id, uint64_t sequence, int32_t env) {
    const int32_t length = 1;
    Wait wait(0);
    return store_->Append(writer_id, sequence,
                          {{&env, 1}, {&length, 1}, Own<uint8_t>({0}, {1}), {{"k", Own<int64_t>({0}, {1})}}}, wait);
  }

  void Close(uint64_t writer_id) {
    Wait wait(0);
    Ok(store_->CloseLease(writer_id, wait));
  }

  void Tick(int times) {
    for (int i = 0; i < times; ++i) store_->TickLeases();
  }

  std::shared_ptr<MemoryBudget> budget_ = std::make_shared<MemoryBudget>(1 << 20, 1 << 20);
  std::shared_ptr<TableStore> store_ =
      Ok(TableStore::Create(CountingTable(3, 8), *budget_, std::make_shared<PlainThreads>(1)));
};

TEST_F(LeasesTest, ARepeatedAppendIsDroppedAndAGapRefused) {
  Ok(store_->OpenLease({.writer_id = 1, .count = 1}));
  for (const uint64_t sequence : {1, 1, 2, 1, 2}) Ok(Append(1, sequence, 0));
  EXPECT_THAT(Append(1, 4, 0), Fails(StatusCode::kFailedPrecondition, "append number 3, got 4"));
  EXPECT_THAT(Append(1, 3, 1), Fails(StatusCode::kInvalidArgument, "environment 1 is not leased"));
  EXPECT_EQ(store_->Info().appended, 2);
  EXPECT_EQ(Ok(store_->OpenLease({.writer_id = 1}, /*existing_only=*/true)).sequence, 2);
}

TEST_F(LeasesTest, OnlyASilentRemoteWriterExpires) {
  Ok(store_->OpenLease({.writer_id = 1, .count = 1}));
  Ok(store_->OpenLease({.writer_id = 2, .count = 1}));
  Ok(store_->OpenLease({.writer_id = 3, .count = 1, .expires = false}));
  Ok(Append(1, 1, 0));
  Tick(Leases::kTicksToExpire);
  EXPECT_THAT(store_->OpenLease({.writer_id = 4, .envs = {0}}),
              Fails(StatusCode::kFailedPrecondition, "another writer"));
  Ok(store_->RenewLease(2));
  Tick(1);

  EXPECT_THAT(Append(1, 2, 0), Fails(StatusCode::kFailedPrecondition, "expired"));
  Ok(Append(2, 1, 1));
  Ok(Append(3, 1, 2));
  EXPECT_THAT(Ok(store_->OpenLease({.writer_id = 4, .count = 1})).envs, testing::ElementsAre(0));
  EXPECT_THAT(store_->OpenLease({.writer_id = 1, .envs = {0}}, /*existing_only=*/true),
              Fails(StatusCode::kFailedPrecondition, "expired"));

  const int64_t zero = 0;
  Wait wait(0);
  const BatchData batch =
      Ok(store_->Sample({"t", NamedSlices{{&zero, 1}, {&zero, 1}}}, {}, BufferPool::Create()->allocator(), wait));
  EXPECT_EQ(*batch.flags.data<uint8_t>(), kStepStored | kStepFirst | kStepLast | kStepInterrupted);
}

TEST_F(LeasesTest, AnExpiredLeaseIsRevivedWhereItStoodButAClosedOneIsNot) {
  const LeaseRequest request = {.writer_id = 1, .envs = {0}};
  Ok(store_->OpenLease(request));
  Ok(Append(1, 1, 0));
  Tick(Leases::kTicksToExpire + 1);
  const LeaseState revived = Ok(store_->OpenLease(request, /*existing_only=*/true));
  EXPECT_EQ(std::pair(revived.sequence, revived.revivals), std::pair(uint64_t{1}, uint64_t{1}));
  for (const uint64_t sequence : {1, 2}) Ok(Append(1, sequence, 0));
  EXPECT_EQ(store_->Info().appended, 2);

  Tick(Leases::kTicksToExpire + 1);
  Close(1);
  EXPECT_THAT(store_->OpenLease(request, /*existing_only=*/true), Fails(StatusCode::kFailedPrecondition, "no lease"));
}

TEST_F(LeasesTest, AnAppendThatHasWaitedGoesByTheLeaseAsItIsThen) {
  Table table = CountingTable(3, 8);
  table.limiter = SamplesPerInsert{1, SampleUnit::kSlices, 0};
  store_ = Ok(TableStore::Create(table, *budget_, std::make_shared<PlainThreads>(1)));
  Ok(store_->OpenLease({.writer_id = 1, .envs = {0}}));
  Ok(Append(1, 0, 0));
  // The hooks of a wait run without the table's lock, as another call would.
  Wait wait(60, {.report = [&](const Obstacle& /*unused*/) {
              Close(1);
              Ok(store_->OpenLease({.writer_id = 1, .envs = {1}}));
              Ok(store_->OpenLease({.writer_id = 2, .envs = {0}, .expires = false}));
              store_->Clear();
            }});
  const int32_t env = 0;
  const int32_t length = 1;
  const Steps steps = {{&env, 1}, {&length, 1}, Own<uint8_t>({0}, {1}), {{"k", Own<int64_t>({0}, {1})}}};
  EXPECT_THAT(store_->Append(1, 0, steps, wait), Fails(StatusCode::kInvalidArgument, "not leased"));
  Tick(Leases::kTicksToExpire + 1);
  EXPECT_EQ(store_->Info().writers, 1);
}

}  // namespace
}  // namespace replayring::test
