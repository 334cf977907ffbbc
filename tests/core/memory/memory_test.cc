// The memory budget, where its default comes from, and the buffer pool.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "core/base/sizes.h"
#include "core/base/text.h"
#include "core/os/system_memory.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

constexpr int64_t kMiB = 1 << 20;

// SystemMemory on a made-up /proc and /sys.
int64_t MemoryGiven(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "replayring-cgroup-" + std::to_string(getpid());
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << "\n";
  }
  const int64_t memory = SystemMemory(root);
  std::filesystem::remove_all(root);
  return memory;
}

TEST(FormatBytesTest, EverySizeHasAUnit) {
  EXPECT_EQ(FormatBytes(1536), "1.5 KiB");
  EXPECT_EQ(FormatBytes(kHugeSize - 1), "1024 PiB");  // As a double, it is a whole EiB.
  EXPECT_EQ(FormatBytes(kHugeSize), "over 1 EiB");
}

TEST(MemoryTest, TheLowestCgroupLimitCounts) {
  const int64_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  EXPECT_EQ(MemoryGiven({}), machine);
  EXPECT_EQ(MemoryGiven({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "max"}}), machine);
  EXPECT_EQ(MemoryGiven({{"proc/self/cgroup", "0::/job/step"},
                         {"sys/fs/cgroup/job/memory.max", "5000"},
                         {"sys/fs/cgroup/job/step/memory.max", "max"}}),
            5000);
  EXPECT_EQ(MemoryGiven({{"proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/abc"},
                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "7000"}}),
            7000);
}

TEST(MemoryTest, TablesAndWeightsShareTheLimitAndGiveItBack) {
  const auto database =
      Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1), .memory_limit = 64 * kMiB}));
  const auto table = [](const char* name, int64_t mebibytes) {
    return Table{name, {{"x", DType::kUInt8, {kMiB}}}, 1, mebibytes};
  };
  const auto refused = [](const char* text) { return Fails(absl::StatusCode::kResourceExhausted, text); };
  EXPECT_THAT(database->CreateTable(table("a", 1024)), testing::AllOf(refused("1 GiB"), refused("64 MiB")));
  Ok(database->CreateTable(table("a", 40)));
  EXPECT_THAT(database->CreateTable(table("b", 40)), refused("is in use"));

  const Arrays weights = {{"w", Own(std::vector<int64_t>(2 * kMiB), {2 * kMiB})}};
  Ok(database->weights().Publish("p", weights, 0));
  Ok(database->weights().Publish("p", weights, 0));  // It takes the place of the first.
  EXPECT_THAT(database->weights().Publish("q", weights, 0), refused("weights \"q\""));
  Ok(database->DeleteTable("a"));
  Ok(database->CreateTable(table("b", 40)));
}

TEST(MemoryTest, IndexesCountAgainstTheLimit) {
  const auto database = Ok(Database::Create({.executor = std::make_shared<PlainThreads>(1), .memory_limit = 4 * kMiB}));
  EXPECT_THAT(database->CreateTable({"t", {{"x", DType::kUInt8}}, 1, kMiB}),
              Fails(absl::StatusCode::kResourceExhausted, "holds 1 MiB of steps and with its indexes needs"));
}

TEST(MemoryTest, SmallAppendsCountAgainstTheTransitLimitAndLeaveHalfOfItToLearners) {
  const auto budget = std::make_shared<MemoryBudget>(kMiB, 1024 * kMiB, /*transit_limit=*/16 * kMiB);
  Wait at_once(0);
  std::vector<Reservation> appends(4);
  for (Reservation& append : appends) append = Ok(budget->ReserveTransit(Traffic::kActors, 2 * kMiB, at_once));
  const auto waits = Fails(absl::StatusCode::kDeadlineExceeded, "of the server's memory");
  EXPECT_THAT(budget->ReserveTransit(Traffic::kActors, 1, at_once), waits);
  Ok(budget->ReserveTransit(Traffic::kLearners, 8 * kMiB, at_once));
  EXPECT_THAT(budget->ReserveTransit(Traffic::kLearners, 16 * kMiB, at_once), waits);
  EXPECT_THAT(budget->ReserveTransit(Traffic::kLearners, 17 * kMiB, at_once),
              Fails(absl::StatusCode::kResourceExhausted, "transit_limit"));

  appends.clear();
  const Reservation batch = Ok(budget->ReserveTransit(Traffic::kLearners, 16 * kMiB, at_once));
  Ok(budget->ReserveTransit(Traffic::kActors, 4 * kMiB, at_once));  // A learner cannot shut the actors out.
}

TEST(MemoryTest, ABufferIsReusedOnlyAfterItsLastOwnerLetsGo) {
  const std::shared_ptr<BufferPool> pool = BufferPool::Create();
  Buffer first = Ok(pool->Acquire(3 * kMiB));
  const std::byte* address = first.get();
  *first = std::byte{42};
  Buffer view(first, first.get() + 100);
  first.reset();
  const Buffer second = Ok(pool->Acquire(3 * kMiB));
  EXPECT_NE(second.get(), address);
  view.reset();
  EXPECT_EQ(*Ok(pool->Acquire(3 * kMiB)), std::byte{42});  // Fresh pages would be zeros.
}

}  // namespace
}  // namespace replayring::test
