// Copies new steps into the rings.
#include <hwy/cache_control.h>

#include <algorithm>

#include "core/device/plan.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/device/cpu/append.cc"
#include <hwy/foreach_target.h>
#include "core/device/cpu/copy-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace replayring::HWY_NAMESPACE {

// Copies part number `part`, out of `parts`, of each of the runs.
void AppendTile(const AppendPlan& plan, const AppendPlan::Run* runs, int64_t count, int64_t part, int64_t parts,
                bool large) {
  constexpr int64_t kStreamRunsFrom = 256;  // A shorter run has few whole cache lines.
  constexpr int64_t kStreamAhead = 12;
  for (const AppendPlan::Copy copy : plan.copies) {
    const int64_t row_bytes = copy.to.row_bytes;
    const bool stream = large && runs[0].rows * row_bytes >= kStreamRunsFrom;
    const Lookahead ahead(runs[0].rows * row_bytes);
    for (int64_t i = 0; i < count; ++i) {
      if (const int64_t next = i + (stream ? kStreamAhead : ahead.runs); next < count) {
        const std::byte* later = copy.to.Row(runs[next].env, runs[next].position);
        stream ? PrefetchPartialLines(later, runs[next].rows * row_bytes) : PrefetchRun(later, ahead.bytes);
      }
      const AppendPlan::Run run = runs[i];
      const int64_t bytes = run.rows * row_bytes;
      const int64_t begin = parts == 1 ? 0 : bytes * part / parts;
      const int64_t end = parts == 1 ? bytes : bytes * (part + 1) / parts;
      std::byte* to = copy.to.Row(run.env, run.position) + begin;
      const std::byte* from = copy.in + run.first_row * row_bytes + begin;
      stream ? StreamRun(to, from, end - begin) : CopyRun(to, from, end - begin);
    }
  }
  if (large) hwy::FlushStream();
}

}  // namespace replayring::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace replayring {

HWY_EXPORT(AppendTile);

void RunAppend(const AppendPlan& plan, Executor& executor) {
  // From here on the rows are written past the cache, which spares reading what they overwrite.
  constexpr int64_t kStreamFrom = 16 << 10;
  // With two CPUs, the other one is busy receiving the next append. A worker that loses its CPU to that holds up
  // this append.
  constexpr int64_t kSecondCpuFrom = 4 << 20;
  const int64_t runs = std::ssize(plan.runs);
  if (runs == 0) return;
  int64_t rows = 0;
  for (const AppendPlan::Run& run : plan.runs) rows += run.rows;
  int64_t bytes = 0;
  for (const AppendPlan::Copy& copy : plan.copies) bytes += rows * copy.to.row_bytes;

  const bool alone = executor.threads() == 2 && bytes < kSecondCpuFrom;
  const int64_t tasks = alone ? 1 : executor.TasksFor(bytes, runs * std::ssize(plan.copies));
  const int64_t groups = std::min(tasks, runs);
  const int64_t parts = tasks / groups;  // A few long runs are cut up too.
  executor.Run(groups * parts, [&](int64_t task) {
    const int64_t group = task / parts;
    const int64_t begin = runs * group / groups;
    HWY_DYNAMIC_DISPATCH(AppendTile)
    (plan, plan.runs.data() + begin, runs * (group + 1) / groups - begin, task % parts, parts, bytes >= kStreamFrom);
  });
}

}  // namespace replayring
#endif
