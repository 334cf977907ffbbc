#pragma once

#include <span>
#include <utility>

#include "core/memory/arena.h"
#include "core/request/steps.h"

namespace replayring {

// Adds up the runs of each environment in an append, in a time that doesn't depend on how many environments the table
// has. Not thread-safe.
class RowCounter {
 public:
  RowCounter(int64_t num_envs, Arena& arena) { arena.Reserve(rows_, num_envs); }

  // Returns look(rows), where rows[env] is how many rows the steps have for that environment. It must not throw.
  template <typename Look>
  auto WithTotals(const Steps& steps, Look look) {
    Count(steps);
    auto result = look(std::span<const int64_t>(rows_));
    for (const int32_t env : steps.envs) rows_[env] = 0;
    return result;
  }

  // Whether test(env, its rows) holds for any environment of the steps.
  template <typename Test>
  bool Any(const Steps& steps, Test test) {
    if (OneRunEach(steps)) {
      for (size_t run = 0; run < steps.envs.size(); ++run) {
        if (test(steps.envs[run], steps.lengths[run])) return true;
      }
      return false;
    }
    return WithTotals(steps, [&](std::span<const int64_t> rows) {
      return std::ranges::any_of(steps.envs, [&](int32_t env) { return test(env, rows[env]); });
    });
  }

  // Calls visit(run, earlier, total) for each run in turn, with the rows that its environment has in earlier runs and
  // in all of them. It must not throw.
  template <typename Visit>
  void ForEachRun(const Steps& steps, Visit visit) {
    constexpr int kTotalBits = 32;  // An append has fewer than 2^31 rows, so the high half can count the earlier ones.
    if (OneRunEach(steps)) {
      for (size_t run = 0; run < steps.envs.size(); ++run) visit(run, 0, steps.lengths[run]);
      return;
    }
    Count(steps);
    for (size_t run = 0; run < steps.envs.size(); ++run) {
      int64_t& both = rows_[steps.envs[run]];
      const int64_t earlier = both >> kTotalBits;
      const int64_t total = static_cast<uint32_t>(both);
      visit(run, earlier, total);
      both = earlier + steps.lengths[run] < total ? both + (int64_t{steps.lengths[run]} << kTotalBits) : 0;
    }
  }

 private:
  // The usual append lists its environments in order, and needs no counting.
  static bool OneRunEach(const Steps& steps) {
    int unordered = 0;  // Without an early exit, the compiler vectorizes the loop.
    for (size_t run = 1; run < steps.envs.size(); ++run) unordered |= steps.envs[run - 1] >= steps.envs[run] ? 1 : 0;
    return unordered == 0;
  }

  void Count(const Steps& steps) {
    for (size_t run = 0; run < steps.envs.size(); ++run) rows_[steps.envs[run]] += steps.lengths[run];
  }

  std::span<int64_t> rows_;  // They are all zero between uses.
};

}  // namespace replayring
