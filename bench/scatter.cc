// Adding values to the slices of a batch, against libtorch's index_add_ on the same rows.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include "bench/harness.h"
#include "core/device/plan.h"
#include "core/request/schema.h"
#include "core/storage/storage.h"
#include "core/table/registry.h"

namespace replayring::bench {

void BenchScatter() {
  constexpr double kTarget = 3;
  const Workload& workload = FindWorkload("vector");
  const Table& table = workload.table;
  const int64_t size = workload.batch_size;
  const int64_t length = workload.length;
  at::set_num_threads(kThreads);
  const std::shared_ptr<Executor> executor = MakeTbbExecutor(kThreads);

  Arena arena;
  Storage rings(table, Registry::BuiltIn().columns, arena);
  Require(rings.Open(arena, *executor));
  ScatterPlan plan{.capacity = table.capacity, .length = length, .add = true};
  std::vector<at::Tensor> ours;
  std::vector<at::Tensor> theirs;
  std::vector<at::Tensor> values;
  for (size_t i = 0; i < table.fields.size(); ++i) {
    const ColumnView& column = rings.field(i);
    const int64_t width = column.row_bytes / int64_t{sizeof(float)};
    theirs.push_back(at::rand({table.num_envs * table.capacity, width}));
    ours.push_back(at::from_blob(column.base, {table.num_envs, table.capacity, width},
                                 {column.env_stride / int64_t{sizeof(float)}, width, 1}));
    ours.back().copy_(theirs.back().view_as(ours.back()));
    values.push_back(at::rand({size * length, width}));
    plan.copies.push_back({static_cast<const std::byte*>(values.back().data_ptr()), column, DType::kFloat32});
    theirs.back().squeeze_(1);  // index_add_ has a faster path for a vector.
    values.back().squeeze_(1);
  }

  at::Tensor rows;
  const auto choose = [&] {
    const at::Tensor envs = at::randint(table.num_envs, {size}, at::kLong);
    const at::Tensor starts = at::randint(table.capacity - length + 1, {size}, at::kLong);
    rows = ((envs * table.capacity + starts).unsqueeze(1) + at::arange(length)).flatten();
    plan.runs.clear();
    for (int64_t i = 0; i < size; ++i)
      plan.runs.push_back({envs.data_ptr<int64_t>()[i], starts.data_ptr<int64_t>()[i], length, i * length});
  };
  const auto scatter = [&] { RunScatter(plan, *executor); };
  const auto index_add = [&] {
    for (size_t i = 0; i < theirs.size(); ++i) theirs[i].index_add_(0, rows, values[i]);
  };
  choose();
  scatter();
  index_add();
  for (size_t i = 0; i < theirs.size(); ++i) Require(ours[i].equal(theirs[i].view_as(ours[i])), "the sums agree");

  const std::vector<double> times =
      Race({{"replayring", scatter, choose}, {"index_add_", index_add, choose}}, /*seconds=*/4);
  fmt::print("Scatter-add of vector slices on {} threads, in microseconds\n", kThreads);
  fmt::print("  {:.0f} against index_add_'s {:.0f}: {:.1f}x ({}x: {})\n", times[0], times[1], times[1] / times[0],
             kTarget, Verdict(times[1] / times[0] >= kTarget));
}

}  // namespace replayring::bench
