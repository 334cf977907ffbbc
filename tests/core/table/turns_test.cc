// Which calls may copy rows at the same time.
#include "core/table/turns.h"

#include "tests/support/support.h"

namespace replayring::test {
namespace {

using Use = Turn::Use;

TEST(TurnsTest, AnEditWaitsForTheReadsBeforeItAndNoLaterReadOvertakesIt) {
  Turns turns;
  Turn read(Use::kRead);
  Turn edit(Use::kEdit);
  Turn later(Use::kRead);
  Turn next_edit(Use::kEdit);
  turns.Start(read);
  EXPECT_TRUE(turns.MayStart(later));
  for (Turn* turn : {&edit, &later, &next_edit}) {
    EXPECT_FALSE(turns.MayStart(*turn));
    turns.SetInLine(*turn, true);
  }
  EXPECT_TRUE(turns.MayStart(Turn(Use::kAppend)));
  turns.End(read);
  ASSERT_TRUE(turns.MayStart(edit));
  turns.Start(edit);
  EXPECT_FALSE(turns.MayStart(later));
  turns.End(edit);
  EXPECT_TRUE(turns.MayStart(later));
  EXPECT_FALSE(turns.MayStart(next_edit));
}

TEST(TurnsTest, AnAppendWaitsForASlowReadOnlyWhenItComesRoundToItsRows) {
  const RingShape shape{.num_envs = 2, .capacity = 10, .rows = 12};
  std::vector<RingExtent> rings(2, {.oldest = 20, .head = 30});
  const std::vector<int64_t> envs = {1};
  const std::vector<int64_t> starts = {22};
  Turn read(Use::kRead);
  read.pinned = {envs, starts};
  read.history = 1;
  Turns turns;
  turns.Start(read);
  const auto is_pinned = [&](const std::vector<int64_t>& rows) { return turns.IsPinned(rings, shape, rows, 1); };
  for (; rings[1].head < 33; ++rings[0].head, ++rings[1].head) {
    EXPECT_FALSE(is_pinned({1, 1}));
    turns.CountAppend(1);
  }
  EXPECT_TRUE(is_pinned({0, 1}));  // Step 33 would take the position of step 21.
  EXPECT_FALSE(is_pinned({1, 0}));
}

}  // namespace
}  // namespace replayring::test
