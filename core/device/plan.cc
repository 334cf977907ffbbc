#include "core/device/plan.h"

#include <algorithm>
#include <tuple>

namespace replayring {

std::vector<int64_t> ScatterPlan::SortIntoClusters() {
  std::ranges::sort(runs, {}, [](const Run& run) { return std::tie(run.env, run.step); });
  std::vector<int64_t> bounds = {0};
  for (auto first = runs.begin(); first != runs.end();) {
    auto end = first + 1;
    for (int64_t reach = first->step + first->rows; end != runs.end() && end->env == first->env && end->step < reach;
         ++end) {
      reach = std::max(reach, end->step + end->rows);
    }
    std::ranges::sort(first, end, {}, &Run::first_row);
    bounds.push_back(end - runs.begin());
    first = end;
  }
  return bounds;
}

}  // namespace replayring
