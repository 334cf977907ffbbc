#include "tests/injection/sweep.h"

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/random.h"
#include "core/base/status.h"
#include "core/base/wait.h"
#include "tests/support/support.h"

namespace replayring::test {
namespace {

// A failure that lasts ends after a call has waited for so many ticks, or after so many calls of a background thread.
constexpr int kLastsFor = 4;

std::atomic<int> ticks_waited = 0;
std::array<int64_t, 2> trials_with_failure = {};  // By Fault.

// NOLINTNEXTLINE(concurrency-mt-unsafe)
bool FailsEverywhere() { return std::getenv("REPLAYRING_FAIL_EVERYWHERE") != nullptr; }

std::string Describe(const FailurePoint& point) {
  return fmt::format("{} number {} failed{}", point.fault == Fault::kAllocation ? "allocation" : "system call",
                     point.nth, point.lasting ? ", and so did the later ones" : "");
}

class SweepReport final : public testing::Environment {
  void SetUp() override {
    SetLogLevel("off");
    for (const int crash : {SIGABRT, SIGSEGV}) {
      std::signal(crash, [](int number) {  // NOLINT(bugprone-signal-handler): the process is ending anyway.
        std::cerr << "the first failure was at: " << LocateFirstFailure() << '\n';
        std::signal(number, SIG_DFL);
      });
    }
  }

  void TearDown() override {
    const auto [allocations, system_calls] = trials_with_failure;
    std::cout << fmt::format("{} failure points: {} at allocations and {} at system calls\n",
                             allocations + system_calls, allocations, system_calls);
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const testing::Environment* const report = testing::AddGlobalTestEnvironment(new SweepReport);

// Returns whether the scenario reached the point.
bool RunTrial(absl::FunctionRef<void(const Trial&)> scenario, const FailurePoint& point) {
  try {
    scenario(Trial(point));
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  if (testing::Test::HasFailure()) ADD_FAILURE() << Describe(point) << ", at: " << LocateFirstFailure();
  return InjectedFailures() > 0 && !testing::Test::HasFailure();
}

}  // namespace

bool Trial::Call(absl::FunctionRef<absl::Status()> call) const {
  const absl::Status status = [&] {
    ticks_waited = 0;
    StartInjecting(point_);
    const absl::Cleanup stop = StopInjecting;
    return call();
  }();
  if (status.ok()) return true;
  const bool fits =
      absl::IsResourceExhausted(status) || (point_.fault == Fault::kSystemCall && absl::IsFailedPrecondition(status));
  EXPECT_TRUE(fits && InjectedFailures() > 0 && !status.message().empty()) << status;
  return false;
}

void Trial::Await(absl::FunctionRef<bool()> done) const {
  {
    const SparedThread spared;
    StartInjecting(point_);
    const absl::Cleanup stop = StopInjecting;
    WaitUntil([&] { return InjectedFailures() >= kLastsFor || done(); });
  }
  WaitUntil(done);
}

void Sweep(absl::FunctionRef<void(const Trial&)> scenario) {
  // A test tries the same points whichever others run before it.
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  Random random(std::hash<std::string>()(std::string(test.test_suite_name()) + test.name()));
  for (const Fault fault : {Fault::kAllocation, Fault::kSystemCall}) {
    // The share is about one allocation in twenty, and one in two of the far fewer system calls.
    const uint64_t longest_skip = fault == Fault::kAllocation ? 39 : 3;
    for (const bool lasting : {false, true}) {
      int64_t nth = 1;
      for (; RunTrial(scenario, {fault, nth, lasting}); nth += FailsEverywhere() ? 1 : 1 + random.Below(longest_skip)) {
        ++trials_with_failure[static_cast<size_t>(fault)];
      }
      if (testing::Test::HasFailure()) return;
    }
  }
}

bool EndFailureIfAwaited() {
  if (InjectedFailures() > 0 && ++ticks_waited >= kLastsFor) StopInjecting();
  return false;
}

void WaitUntil(absl::FunctionRef<bool()> done) {
  const Clock::time_point deadline = Clock::now() + std::chrono::minutes(1);
  while (!done()) {
    if (Clock::now() > deadline) throw std::runtime_error("the condition is still false after a minute");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace replayring::test
