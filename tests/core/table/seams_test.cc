// A sampler and a column from outside the core, and what a column can show about how appends are made.
#include <functional>
#include <future>
#include <latch>

#include "tests/core/table/extensions.h"
#include "tests/support/scenario.h"

namespace replayring::test {
namespace {

Client ClientWith(ColumnFactory column) {
  DatabaseOptions options{.executor = std::make_shared<PlainThreads>(2)};
  options.registry.selectors.insert(options.registry.selectors.begin(), WalkingSelector::Make);
  options.registry.columns.insert(options.registry.columns.begin(), column);
  return Ok(internal::ConnectLocal(Ok(Database::Create(options)), {.timeout = 60}));
}

const Table& TaggedTable() {
  static const Table kTable{"t", {{"k", DType::kInt64}, {"tag", DType::kInt64}}, 2, 8};
  return kTable;
}

// Both fields of each step hold its number, and every third step ends an episode.
absl::Status AppendTagged(Writer& writer, int64_t first, int64_t count) {
  std::vector<int64_t> values(count);
  std::vector<bool> last(count);
  for (int64_t i = 0; i < count; ++i) last[i] = (values[i] = first + i) % 3 == 2;
  const Array steps = Own(values, {1, count});
  return writer.Extend({{"k", steps}, {"tag", steps}}, {.is_last = Own(last, {1, count})});
}

TEST(SeamsTest, TheModelTestsPassWithASamplerAndAColumnOfOurOwn) {
  RunScenarios(ClientWith(BoxedColumn::Make), 40, "walk");
}

TEST(SeamsTest, AnyColumnGivesStacksAndTransitionsAndWhatItCannotDoIsRefusedByName) {
  const Client client = ClientWith(BoxedColumn::Make);
  Ok(client.CreateTable(TaggedTable()));
  Writer writer = Ok(client.NewWriter("t", 1));
  Ok(AppendTagged(writer, 0, 13));
  const std::vector<Stack> stacks = {{"k", 3}, {"tag", 3}};
  const Batch batch = Ok(client.Sample("t", {.batch_size = 50, .length = 2, .stack = stacks}));
  EXPECT_EQ(Values<int64_t>(batch.at("tag")), Values<int64_t>(batch.at("k")));
  const Transitions drawn = Ok(client.SampleTransitions("t", {.batch_size = 50, .reward = "k"}));
  EXPECT_EQ(Values<int64_t>(drawn.at("tag")), Values<int64_t>(drawn.start()));
  EXPECT_EQ(Values<int64_t>(drawn.next().at("tag")), Values<int64_t>(drawn.next().at("k")));

  EXPECT_THAT(client.SampleTransitions("t", {.batch_size = 1, .reward = "tag"}),
              Fails(absl::StatusCode::kInvalidArgument, R"(field "tag": only a plain field can be a reward)"));
  EXPECT_THAT(client.Update("t", drawn.ids().first(1), {{"tag", Own<int64_t>({1}, {1, 1})}}),
              Fails(absl::StatusCode::kInvalidArgument, R"(field "tag": only a plain field can be updated)"));
}

// Runs a hook in the middle of each append.
class HookedColumn final : public BoxedColumn {
 public:
  static inline std::function<absl::Status()> hook;

  static std::unique_ptr<Column> Make(const ColumnContext& context) {
    hook = absl::OkStatus;
    return context.field.name == "tag" ? std::make_unique<HookedColumn>(context) : nullptr;
  }

  using BoxedColumn::BoxedColumn;

  absl::StatusOr<std::unique_ptr<Room>> Reserve(std::span<const AppendPlan::Run> runs, const std::byte* rows) override {
    if (absl::Status status = hook(); !status.ok()) return status;
    return BoxedColumn::Reserve(runs, rows);
  }
};

class HookedAppendTest : public testing::TestWithParam<int64_t> {
 protected:
  HookedAppendTest() {
    Ok(client_.CreateTable(TaggedTable()));
    for (int env = 0; env < 2; ++env) Ok(AppendTagged(writers_.emplace_back(Ok(client_.NewWriter("t", 1))), 0, 20));
  }

  void ExpectRingsUpTo(int64_t head) const {
    const std::vector<int64_t> starts(2, head - 8);
    const Batch batch = Ok(client_.Read("t", std::vector<int64_t>{0, 1}, starts, {.length = 8}));
    EXPECT_EQ(Values<int64_t>(batch.at("k")), Values<int64_t>(batch.steps()));
    EXPECT_EQ(Values<int64_t>(batch.at("tag")), Values<int64_t>(batch.steps()));
    EXPECT_EQ(Ok(client_.Info("t")).appended, 2 * head);
  }

  const Client client_ = ClientWith(HookedColumn::Make);
  std::vector<Writer> writers_;
};

// One row fits the spare rows, and five don't.
INSTANTIATE_TEST_SUITE_P(Rows, HookedAppendTest, testing::Values(1, 5));

TEST_P(HookedAppendTest, AppendsToDifferentEnvironmentsCopySideBySide) {
  std::latch both_inside(2);
  HookedColumn::hook = [&] {
    both_inside.arrive_and_wait();
    return client_.Info("t").status();
  };
  auto other = std::async(std::launch::async, [&] { return AppendTagged(writers_[1], 20, GetParam()); });
  Ok(AppendTagged(writers_[0], 20, GetParam()));
  Ok(other.get());
  ExpectRingsUpTo(20 + GetParam());
}

TEST_P(HookedAppendTest, AnAppendThatFindsNoRoomHasOverwrittenNothing) {
  HookedColumn::hook = [] { return absl::ResourceExhaustedError("no room"); };
  EXPECT_THAT(AppendTagged(writers_[0], 20, GetParam()),
              Fails(absl::StatusCode::kResourceExhausted, R"("tag": no room)"));
  ExpectRingsUpTo(20);
  HookedColumn::hook = absl::OkStatus;
  for (Writer& writer : writers_) Ok(AppendTagged(writer, 20, GetParam()));
  ExpectRingsUpTo(20 + GetParam());
}

TEST_F(HookedAppendTest, LearnersGoOnDuringASmallAppendAndSeeNothingOfIt) {
  HookedColumn::hook = [&] {
    ExpectRingsUpTo(20);
    return absl::OkStatus();
  };
  Ok(AppendTagged(writers_[0], 20, 1));
}

}  // namespace
}  // namespace replayring::test
