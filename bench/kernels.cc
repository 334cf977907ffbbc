// The kernels on their own, each against libtorch's forms of the same work.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "bench/harness.h"
#include "core/device/cpu/transposed.h"
#include "core/device/cpu/vector_ops.h"
#include "core/device/plan.h"
#include "replayring/torch.h"

namespace replayring::bench {
namespace {

// Ours comes first.
void RaceKernel(const std::string& name, const std::vector<Contender>& contenders, double calls_per_run = 1) {
  const std::vector<double> times = Race(contenders, /*seconds=*/0.6);
  const size_t best = std::min_element(times.begin() + 1, times.end()) - times.begin();
  PrintAgainstLibtorch(name, times[0] / calls_per_run, times[best] / calls_per_run, contenders[best].name);
}

// Sampling gathers contiguous rows, and a writer gathers the rows of a transposed input that a mask lets through.
void RaceRowGather(int64_t n, bool transposed, Executor& executor) {
  const at::Tensor matrix = transposed ? at::rand({n, n}).t() : at::rand({n, n});
  const at::Tensor rows = at::empty({n / 4}, at::kLong);
  at::Tensor out = at::zeros({n / 4, n});
  const Array input = Require(FromTensor(matrix));
  const std::span<const int64_t> row_ids(rows.data_ptr<int64_t>(), n / 4);
  auto* const output = static_cast<std::byte*>(out.data_ptr());
  const std::vector<int64_t> envs(n / 4);
  const int64_t row_bytes = n * int64_t{sizeof(float)};
  const GatherPlan plan{n, 1, envs, row_ids, {}, {{{input.bytes(), 0, row_bytes}, output, row_bytes, row_bytes}}};

  const auto choose = [&] { rows.random_(n); };
  const auto ours = [&] { transposed ? GatherTransposed(input, row_ids, output) : RunGather(plan, executor); };
  choose();
  ours();
  Require(IsTransposed(input) == transposed && out.equal(matrix.index({rows})), "the gathered rows agree");
  RaceKernel(fmt::format("rows of {0} x {0}{1}", n, transposed ? ", transposed" : ""),
             {{"replayring", ours, choose},
              {"index", [&] { matrix.index({rows}); }, choose},
              {"index_select", [&] { at::index_select_out(out, matrix, 0, rows); }, choose}});
}

void RaceStepNumbers(int64_t count) {
  constexpr int64_t kFirst = 1'000'003;
  at::Tensor out = at::zeros({count}, at::kLong);
  const auto ours = [&] { FillSteps(kFirst, count, out.data_ptr<int64_t>()); };
  ours();
  Require(out.equal(at::arange(kFirst, kFirst + count)), "the step numbers agree");
  RaceKernel(fmt::format("{} step numbers", count),
             {{"replayring", ours},
              {"arange", [&] { at::arange(kFirst, kFirst + count); }},
              {"arange_out", [&] { at::arange_out(out, kFirst, kFirst + count, 1); }}});
}

// The caller spins until another thread has run the task, and then hands over the next.
void RaceHandOver(Executor& executor) {
  constexpr int kTasks = 100;
  std::atomic<int> arrived = 0;
  const auto await_both = [&] {
    for (++arrived; arrived < 2;) {
    }
  };
  const auto repeat = [&](auto hand_over) {
    return [&, hand_over] {
      for (int task = 0; task < kTasks; ++task) {
        arrived = 0;
        hand_over();
      }
    };
  };
  const auto launch = [&] {
    at::launch([&] { ++arrived; });
    await_both();
  };
  RaceKernel("handing a task to a worker",
             {{"replayring", repeat([&] { executor.Run(2, [&](int64_t) { await_both(); }); })},
              {"at::launch", repeat(launch)}},
             kTasks);
}

}  // namespace

void BenchKernels() {
  fmt::print("Kernels against libtorch's faster form, in microseconds; the target is 1x\n");
  RaceScalarHotByThreads();
  at::set_num_threads(kThreads);
  const std::shared_ptr<Executor> executor = MakeTbbExecutor(kThreads);
  for (const bool transposed : {false, true}) {
    for (int64_t n = 64; n <= 2048; n *= 2) RaceRowGather(n, transposed, *executor);
  }
  for (const int64_t count : {40'000, 400'000}) RaceStepNumbers(count);
  if (executor->threads() > 1) RaceHandOver(*executor);
}

}  // namespace replayring::bench
