// Writes or adds values to stored rows.
#include <algorithm>

#include "core/device/cpu/floats.h"
#include "core/device/plan.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/device/cpu/scatter.cc"
#include <hwy/foreach_target.h>
#include "core/device/cpu/copy-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace replayring::HWY_NAMESPACE {
namespace {

// The compiler vectorizes this for each instruction set. Integers are added as unsigned, and so wrap around.
template <typename T, typename Sum = T>
void AddRun(std::byte* __restrict to, const std::byte* __restrict from, int64_t bytes) {
  auto* sums = reinterpret_cast<T*>(to);
  for (int64_t i = 0; i < bytes / int64_t{sizeof(T)}; ++i) {
    T value;
    std::memcpy(&value, from + i * sizeof(T), sizeof(T));
    sums[i] = static_cast<T>(static_cast<Sum>(sums[i]) + static_cast<Sum>(value));
  }
}

void ReplaceRun(std::byte* to, const std::byte* from, int64_t bytes) { CopyRun(to, from, bytes); }

using Combiner = void (*)(std::byte*, const std::byte*, int64_t);

Combiner AdderFor(DType dtype) {
  if (dtype == DType::kFloat16) return AddRun<Float16, float>;
  if (dtype == DType::kBFloat16) return AddRun<BFloat16, float>;
  if (dtype == DType::kFloat32) return AddRun<float>;
  if (dtype == DType::kFloat64) return AddRun<double>;
  const int64_t size = DTypeSize(dtype);
  return size == 1 ? AddRun<uint8_t> : size == 2 ? AddRun<uint16_t> : size == 4 ? AddRun<uint32_t> : AddRun<uint64_t>;
}

}  // namespace

void ScatterTile(const ScatterPlan& plan, const ScatterPlan::Run* runs, int64_t count) {
  for (const ScatterPlan::Copy& copy : plan.copies) {
    const Combiner combine = plan.add ? AdderFor(copy.dtype) : ReplaceRun;
    const int64_t row_bytes = copy.to.row_bytes;
    const Lookahead ahead(plan.length * row_bytes);
    for (int64_t i = 0; i < count; ++i) {
      if (const int64_t next = i + ahead.runs; next < count) {
        PrefetchRun(copy.to.Row(runs[next].env, runs[next].step % plan.capacity), ahead.bytes);
        PrefetchRun(copy.in + runs[next].first_row * row_bytes, ahead.bytes);
      }
      const ScatterPlan::Run& run = runs[i];
      const int64_t position = run.step % plan.capacity;
      const int64_t unwrapped = std::min(run.rows, plan.capacity - position) * row_bytes;
      const std::byte* from = copy.in + run.first_row * row_bytes;
      combine(copy.to.Row(run.env, position), from, unwrapped);
      if (const int64_t rest = run.rows * row_bytes - unwrapped; rest > 0) {
        combine(copy.to.Row(run.env, 0), from + unwrapped, rest);
      }
    }
  }
}

}  // namespace replayring::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace replayring {

HWY_EXPORT(ScatterTile);

// One task applies each cluster. So no row has two writers, and even the rounding of sums is the same on any number of
// threads.
void RunScatter(ScatterPlan& plan, Executor& executor) {
  const std::vector<ScatterPlan::Run>& runs = plan.runs;
  if (runs.empty()) return;
  const std::vector<int64_t> bounds = plan.SortIntoClusters();
  int64_t bytes = 0;
  for (const ScatterPlan::Copy& copy : plan.copies) bytes += std::ssize(runs) * plan.length * copy.to.row_bytes;
  const int64_t clusters = std::ssize(bounds) - 1;
  const int64_t tasks = std::min(clusters, executor.TasksFor(bytes, std::ssize(runs) * std::ssize(plan.copies)));
  executor.Run(tasks, [&](int64_t task) {
    const int64_t begin = bounds[clusters * task / tasks];
    HWY_DYNAMIC_DISPATCH(ScatterTile)(plan, runs.data() + begin, bounds[clusters * (task + 1) / tasks] - begin);
  });
}

}  // namespace replayring
#endif
