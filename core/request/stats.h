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
    int64_t calls = 0;   // Now.
    double seconds = 0;  // In which there was at least one.
  };

  int64_t sampled_steps = 0;  // A slice counts as its length, and a transition as one.
  int64_t learners = 0;       // Clients that are waiting for a batch, or have just had one.
  int64_t expired_leases = 0;
  std::array<Blocked, kNumWaitReasons> blocked = {};
  // By Operation, of the calls that succeeded, waits included.
  std::array<Histogram, 3> seconds = {Histogram(kSecondBounds), Histogram(kSecondBounds), Histogram(kSecondBounds)};
  // For each slice drawn, how many steps its environment has had since its first.
  Histogram age = Histogram(kAgeBounds);
};

struct TableStats {
  std::string name;
  std::string device;
  uint64_t id = 0;
  int64_t room = 0;  // For steps, in all rings.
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
  double age = 0;  // Seconds since the last one was finished, or else since the server started.
  int64_t saved = 0;
  int64_t failed = 0;
  double seconds = 0;  // Of the last one.
  int64_t bytes = 0;
};

struct ServerStats {
  double uptime = 0;
  MemoryStats memory = {};
  std::optional<CheckpointStats> checkpoints = {};  // If it keeps any.
  std::vector<TableStats> tables = {};
};

}  // namespace replayring
