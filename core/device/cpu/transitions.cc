// Finds where transitions end, and sums their rewards.
#include <algorithm>
#include <atomic>
#include <cmath>

#include "core/base/divider.h"
#include "core/device/cpu/convert.h"
#include "core/device/cpu/tiles.h"
#include "core/request/step_flags.h"

namespace replayring {
namespace {

constexpr int64_t kTransitionsAhead = 12;

template <typename Return>
void SumRewards(const GatherPlan& now, const TransitionPlan& plan, const TransitionPlan::Reward& reward, int64_t begin,
                int64_t end) {
  const Divider ring(now.capacity);
  const DoubleLoader load = LoaderOf(reward.dtype);
  const int64_t element_bytes = DTypeSize(reward.dtype);
  const int64_t elements = reward.from.row_bytes / element_bytes;
  for (int64_t i = begin; i < end; ++i) {
    if (const int64_t next = i + kTransitionsAhead; next < end) {
      __builtin_prefetch(reward.from.Row(now.envs[next], ring.Divide(now.starts[next]).remainder));
    }
    const int64_t first = ring.Divide(now.starts[i]).remainder;
    for (int64_t element = 0; element < elements; ++element) {
      double sum = 0;
      double factor = 1;
      int64_t position = first;
      for (int64_t step = now.starts[i]; step < plan.next_starts[i]; ++step, factor *= plan.gamma) {
        sum += factor * load(reward.from.Row(now.envs[i], position) + element * element_bytes);
        if (++position == now.capacity) position = 0;
      }
      reinterpret_cast<Return*>(reward.out)[i * elements + element] = static_cast<Return>(sum);
      // The writer of an interrupted episode never meant that row to be final.
      const auto flags = static_cast<uint8_t>(*now.flags.Row(now.envs[i], position));
      if ((flags & (kStepLast | kStepInterrupted)) == kStepLast && plan.out_met_final_reward != nullptr &&
          std::abs(load(reward.from.Row(now.envs[i], position) + element * element_bytes)) > 0) {
        std::atomic_ref(*plan.out_met_final_reward).store(true, std::memory_order_relaxed);
      }
    }
  }
}

}  // namespace

void FindTransitionEnds(const GatherPlan& now, const TransitionPlan& plan, int64_t begin, int64_t end) {
  const Divider ring(now.capacity);
  for (int64_t i = begin; i < end; ++i) {
    if (const int64_t next = i + kTransitionsAhead; next < end) {
      __builtin_prefetch(now.flags.Row(now.envs[next], ring.Divide(now.starts[next]).remainder));
    }
    const auto* flags = reinterpret_cast<const uint8_t*>(now.flags.Row(now.envs[i], 0));
    int64_t steps = 0;
    int64_t last = ring.Divide(now.starts[i]).remainder;
    double discount = 1;
    for (; steps < plan.n_step && (flags[last] & kStepLast) == 0; ++steps, discount *= plan.gamma) {
      if (++last == now.capacity) last = 0;
    }
    plan.next_starts[i] = now.starts[i] + steps;
    plan.out_rows[i] = static_cast<int32_t>(steps + 1);
    plan.out_discounts[i] = (flags[last] & kStepTerminal) != 0 ? 0 : static_cast<float>(discount);
  }
}

void FollowTransitions(const GatherPlan& now, const TransitionPlan& plan, const Tile& tile) {
  FindTransitionEnds(now, plan, tile.begin, tile.end);
  for (const TransitionPlan::Reward& reward : plan.rewards) {
    (reward.dtype == DType::kFloat64 ? SumRewards<double> : SumRewards<float>)(now, plan, reward, tile.begin, tile.end);
  }
}

}  // namespace replayring
