// Whole Sample and Read calls on the local transport, against libtorch's indexing of the same data.
#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>

#include "bench/fill.h"
#include "bench/harness.h"
#include "core/base/text.h"
#include "core/device/executor.h"
#include "core/request/schema.h"
#include "replayring/server.h"
#include "replayring/torch.h"

namespace replayring::bench {
namespace {

using TensorList = std::vector<at::Tensor>;

// The table as a [env, capacity, ...] tensor for each field, and the ways that libtorch can gather from it. The
// indices are made beforehand, so libtorch is not charged for choosing slices, or for episodes and their flags.
class TorchBuffer {
 public:
  explicit TorchBuffer(const Table& table) : table_(table) {
    for (const Field& field : table.fields) {
      const Shape shape = Prepend({table.num_envs, table.capacity}, field.shape);
      fields_.push_back(at::empty({shape.data(), shape.size()}, ToTensor(Array(nullptr, field.dtype, {0})).options()));
    }
  }

  void Store(int64_t first_step, const Arrays& steps) {
    for (size_t i = 0; i < fields_.size(); ++i) {
      const at::Tensor piece = ToTensor(steps.item(i).second);
      fields_[i].narrow(1, first_step, piece.size(1)).copy_(piece);
    }
  }

  void Choose(const at::Tensor& envs, const at::Tensor& starts, int64_t length) {
    length_ = length;
    envs_ = envs;
    starts_ = starts;
    env_column_ = envs.unsqueeze(1);
    steps_ = starts.unsqueeze(1) + at::arange(length);
    flat_ = (env_column_ * table_.capacity + steps_).flatten();
  }

  // buffer[env, idx]
  TensorList Index() const {
    return EachField([&](size_t i) { return fields_[i].index({env_column_, steps_}); });
  }

  // buffer.unfold(1, T, 1)[env, start], with each slice flattened to one run.
  TensorList IndexWindows() const {
    return EachField([&](size_t i) {
      const at::Tensor flat = fields_[i].view({table_.num_envs, -1});
      const int64_t row = flat.size(1) / table_.capacity;
      return flat.unfold(1, length_ * row, row).index({envs_, starts_});
    });
  }

  // torch.index_select(buffer.flatten(0, 1), 0, flat_index, out=reused)
  TensorList IndexSelect() {
    outputs_.resize(fields_.size());
    return EachField([&](size_t i) {
      const at::Tensor rows = fields_[i].flatten(0, 1);
      if (outputs_[i].defined() && outputs_[i].size(0) == flat_.size(0)) {
        return at::index_select_out(outputs_[i], rows, 0, flat_);
      }
      return outputs_[i] = rows.index_select(0, flat_);
    });
  }

 private:
  template <typename Gather>
  TensorList EachField(Gather gather) const {
    TensorList results;
    for (size_t i = 0; i < fields_.size(); ++i) results.push_back(gather(i));
    return results;
  }

  const Table& table_;
  TensorList fields_;
  TensorList outputs_;
  int64_t length_ = 0;
  at::Tensor envs_, starts_, env_column_, steps_, flat_;
};

struct Case {
  std::string name;
  std::string workload;
  bool hot;  // Random environments and every start 0, by Read.
  double target_over_index;
  double target_over_best;
};

struct Timing {
  double ours;
  double index;
  double best;
  std::string best_form;
};

Timing RunCase(const Case& test, const Client& client, TorchBuffer& buffer) {
  const Workload& workload = FindWorkload(test.workload);
  const Table& table = workload.table;
  const int64_t size = workload.batch_size;
  at::Tensor envs;
  at::Tensor starts;
  const auto draw_indices = [&] {
    envs = at::randint(table.num_envs, {size}, at::kLong);
    starts = at::randint(test.hot ? 1 : table.capacity - workload.length + 1, {size}, at::kLong);
  };
  const auto ours = [&] {
    if (!test.hot) return Require(client.Sample(table.name, {.batch_size = size, .length = workload.length}));
    return Require(client.Read(table.name, std::span(envs.data_ptr<int64_t>(), size),
                               std::span(starts.data_ptr<int64_t>(), size), {.length = workload.length}));
  };

  draw_indices();
  const TensorBatch checked(ours());
  buffer.Choose(checked.env(), checked.start(), workload.length);
  for (const TensorList& expected : {buffer.Index(), buffer.IndexWindows(), buffer.IndexSelect()}) {
    for (size_t i = 0; i < expected.size(); ++i) {
      Require(checked.at(table.fields[i].name).flatten().equal(expected[i].flatten()), "the batches agree");
    }
  }

  const auto choose = [&] {
    draw_indices();
    buffer.Choose(envs, starts, workload.length);
  };
  const std::vector<Contender> contenders = {{"replayring", ours, test.hot ? draw_indices : std::function<void()>()},
                                             {"index", [&] { buffer.Index(); }, choose},
                                             {"unfold", [&] { buffer.IndexWindows(); }, choose},
                                             {"index_select", [&] { buffer.IndexSelect(); }, choose}};
  const std::vector<double> times = Race(contenders, /*seconds=*/4);
  const size_t best = std::min_element(times.begin() + 1, times.end()) - times.begin();
  return {times[0], times[1], times[best], contenders[best].name};
}

// Runs cases that share a table.
std::vector<Timing> RunCases(const std::vector<Case>& cases, int threads) {
  at::set_num_threads(threads);
  const Table& table = FindWorkload(cases[0].workload).table;
  const Server server = Require(Server::Start({table}, {.threads = threads}));
  const Client client = Require(server.client());
  Require(client.transport() == "local", "the transport is local");
  TorchBuffer buffer(table);
  FillTable(client, table, [&](int64_t first_step, const Arrays& steps) { buffer.Store(first_step, steps); });
  std::vector<Timing> timings;
  timings.reserve(cases.size());
  for (const Case& test : cases) timings.push_back(RunCase(test, client, buffer));
  return timings;
}

void PrintCase(const Case& test, const Timing& time) {
  const double over_index = time.index / time.ours;
  const double over_best = time.best / time.ours;
  fmt::print("  {:<11}{:>11.0f}{:>10.0f}{:>7.1f}x ({:>3}x: {:<6}){:>8.0f} {:<13}{:>5.2f}x ({:>3}x: {})\n", test.name,
             time.ours, time.index, over_index, test.target_over_index, Verdict(over_index >= test.target_over_index),
             time.best, time.best_form, over_best, test.target_over_best, Verdict(over_best >= test.target_over_best));
}

}  // namespace

void RaceScalarHotByThreads() {
  const auto cores = static_cast<int>(MakeTbbExecutor(std::nullopt)->threads());
  for (int doubled = 1; doubled < 2 * cores; doubled *= 2) {
    const int threads = std::min(doubled, cores);
    const Timing time = RunCases({{"scalar-hot", "scalar", true, 1, 1}}, threads)[0];
    PrintAgainstLibtorch("scalar-hot on " + Count(threads, "thread"), time.ours, time.best, time.best_form);
  }
}

void BenchGather() {
  // Each group shares a table.
  const std::vector<std::vector<Case>> groups = {
      {{"scalar-hot", "scalar", true, 20, 4}, {"scalar", "scalar", false, 8, 3}},
      {{"vector", "vector", false, 2.5, 1.2}, {"transition", "transition", false, 4, 1.8}},
      {{"pixels", "pixels", false, 10, 1}}};
  fmt::print("A whole batch on {} threads, in microseconds, with speed-ups and their targets\n", kThreads);
  fmt::print("  {:<11}{:>11}{:>33}{:>25}\n", "workload", "replayring", "buffer[env, idx]", "libtorch's best form");
  for (const std::vector<Case>& group : groups) {
    const std::vector<Timing> timings = RunCases(group, kThreads);
    for (size_t i = 0; i < group.size(); ++i) PrintCase(group[i], timings[i]);
  }
}

}  // namespace replayring::bench
