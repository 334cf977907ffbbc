// What a server is doing, for its metrics and for `replayring top`. Every total counts from the start of this run.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/base/histogram.h"
#include "core/memory/memory_budget.h"

namespace replayring {

// Why a call waits.
enum class WaitReason : uint8_t {
  kAppendLimiter,
  kQueueFull,
  kCheckpoint,  // An append would overwrite rows that are still to be saved.
  kMinSteps,
  kNoData,
  kSampleLimiter,
  kBusy,  // Another call is copying rows. That is soon over, and the metrics don't count it.
};
inline constexpr size_t kNumWaitReasons = static_cast<size_t>(WaitReason::kBusy);

enum class Operation : uint8_t { kAppend, kSample, kUpdate };

struct Activity {
  static constexpr auto kSecondBounds = std::to_array<double>(
      {1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 10});
  static constexpr auto kAgeBounds =
      std::to_array<double>({1, 10, 30, 100, 300, 1e3, 3e3, 1e4, 3e4, 1e5, 3e5, 1e6, 3e6, 1e7});

  struct Blocked {
    int64_t calls = 0;   // This many calls are waiting now.
    double seconds = 0;  // At least one call was waiting for this long.
  };

  int64_t sampled_steps = 0;  // A slice counts as its length, and a transition as one.
  int64_t learners = 0;       // This counts the clients that are waiting for a batch, or have just had one.
  int64_t expired_leases = 0;
  std::array<Blocked, kNumWaitReasons> blocked = {};
  // For each Operation, this records how long the calls that succeeded took, waits included.
  std::array<Histogram, 3> seconds = {Histogram(kSecondBounds), Histogram(kSecondBounds), Histogram(kSecondBounds)};
  // For each slice drawn, this records how many steps its environment has had since the slice's first row.
  Histogram age = Histogram(kAgeBounds);
};

struct TableStats {
  std::string name;
  std::string device;
  uint64_t id = 0;
  int64_t room = 0;  // All rings together can hold this many steps.
  int64_t num_envs = 0;
  int64_t steps = 0;
  int64_t writers = 0;
  int64_t leased_envs = 0;
  int64_t appended = 0;
  int64_t sampled = 0;
  int64_t dropped = 0;
  int64_t stale_updates = 0;
  Activity activity = {};
};

struct CheckpointStats {
  double age = 0;  // This many seconds have passed since the last save ended, or else since the server started.
  int64_t saved = 0;
  int64_t failed = 0;
  double seconds = 0;  // The last save took this long.
  int64_t bytes = 0;   // The last save wrote this much.
};

struct ServerStats {
  double uptime = 0;
  MemoryStats memory = {};
  std::optional<CheckpointStats> checkpoints = {};  // This is empty if the server keeps no checkpoints.
  std::vector<TableStats> tables = {};
};

}  // namespace replayring
