// Gathers transitions: each task finds where its own end, sums their rewards and copies their two rows.
#include <algorithm>

#include "core/divider.h"
#include "core/kernels/cpu/convert.h"
#include "core/kernels/cpu/tiles.h"
#include "core/step_flags.h"

namespace replayring {
namespace {

template <typename Return>
void SumRewards(const TransitionPlan& plan, int64_t begin, int64_t end) {
  constexpr int64_t kAhead = 12;
  const GatherPlan& now = plan.now;
  const Divider ring(now.capacity);
  const DoubleLoader load = LoaderOf(plan.reward_dtype);
  const int64_t element_bytes = DTypeSize(plan.reward_dtype);
  const int64_t elements = plan.reward.row_bytes / element_bytes;
  const auto after = [&](int64_t position) { return position + 1 == now.capacity ? 0 : position + 1; };
  for (int64_t i = begin; i < end; ++i) {
    if (const int64_t next = i + kAhead; next < end) {
      const int64_t position = ring.Divide(now.starts[next]).remainder;
      __builtin_prefetch(now.flags.Row(now.envs[next], position));
      __builtin_prefetch(plan.reward.Row(now.envs[next], position));
    }
    const int64_t env = now.envs[i];
    const int64_t first = ring.Divide(now.starts[i]).remainder;
    const auto* flags = reinterpret_cast<const uint8_t*>(now.flags.Row(env, 0));
    int64_t steps = 0;
    int64_t last = first;
    double discount = 1;
    for (; steps < plan.n_step && (flags[last] & kStepLast) == 0; ++steps, last = after(last)) discount *= plan.gamma;

    for (int64_t element = 0; element < elements; ++element) {
      double sum = 0;
      double factor = 1;
      for (int64_t position = first; position != last; position = after(position), factor *= plan.gamma) {
        sum += factor * load(plan.reward.Row(env, position) + element * element_bytes);
      }
      reinterpret_cast<Return*>(plan.out_returns)[i * elements + element] = static_cast<Return>(sum);
    }
    plan.next_starts[i] = now.starts[i] + steps;
    plan.out_rows[i] = static_cast<int32_t>(steps + 1);
    plan.out_discounts[i] = (flags[last] & kStepTerminal) != 0 ? 0 : static_cast<float>(discount);
  }
}

}  // namespace

void RunTransitions(const TransitionPlan& plan, Executor& executor) {
  const int64_t count = std::ssize(plan.now.envs);
  const int64_t bytes = GatheredBytes(plan.now) + GatheredBytes(plan.next);
  const int64_t pieces = 2 * std::ssize(plan.next.copies) + 2 * std::ssize(plan.next.stacks) + 2;
  const int64_t tasks = std::min(count, executor.TasksFor(bytes, count * pieces));
  executor.Run(tasks, [&](int64_t task) {
    const Tile tile{count * task / tasks, count * (task + 1) / tasks, 0, 1};
    (plan.reward_dtype == DType::kFloat64 ? SumRewards<double> : SumRewards<float>)(plan, tile.begin, tile.end);
    GatherTile(plan.now, tile, bytes);
    GatherTile(plan.next, tile, bytes);
  });
}

}  // namespace replayring
