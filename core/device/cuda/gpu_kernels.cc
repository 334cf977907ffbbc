// Turns plans into programs for the CUDA kernels.
#include "core/device/cuda/gpu_kernels.h"

#include <algorithm>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/device/cuda/arrays.h"
#include "core/device/cuda/program.h"
#include "core/request/step_flags.h"

namespace replayring {
namespace {

static_assert(kMaxFrames <= UINT16_MAX && sizeof(AppendPlan::Run) == sizeof(cuda::AppendRun));

// For each row of each slice, how many rows of its episode precede it, as far as the plan's stacks look back.
void CountHistory(const GatherPlan& plan, std::span<uint16_t> counts) {
  const int64_t most = std::ranges::max(plan.stacks, {}, &GatherPlan::Stack::frames).frames - 1;
  for (size_t slice = 0; slice < plan.envs.size(); ++slice) {
    const auto* flags = reinterpret_cast<const uint8_t*>(plan.flags.Row(plan.envs[slice], 0));
    const int64_t start = plan.starts[slice];
    const auto is_first = [&](int64_t step) { return (flags[step % plan.capacity] & kStepFirst) != 0; };
    int64_t before = 0;
    while (before < most && !is_first(start - before)) ++before;
    const int64_t valid = plan.valid_rows.empty() ? plan.length : plan.valid_rows[slice];
    for (int64_t t = 0; t < valid; ++t) {
      if (t > 0) before = is_first(start + t) ? 0 : std::min(before + 1, most);
      counts[slice * plan.length + t] = static_cast<uint16_t>(before);
    }
  }
}

class GpuLaunch final : public Launch {
 public:
  GpuLaunch(Gpu& gpu, GpuStream stream, Executor& executor, Program program, GpuBlock* output)
      : gpu_(gpu), stream_(stream), executor_(executor), program_(std::move(program)), output_(output) {}

  absl::Status Stage(std::span<const Array* const> inputs) {
    std::vector<const Array*> on_host;
    std::ranges::copy_if(inputs, std::back_inserter(on_host), [](const Array* input) { return !input->gpu(); });
    std::vector<Array> uploaded;
    if (!on_host.empty()) {
      RR_ASSIGN_OR_RETURN(uploaded, Upload(gpu_, gpu_.staging(), on_host));
    }
    auto next = uploaded.begin();
    for (const Array* input : inputs) inputs_.push_back(input->gpu() ? *input : *next++);
    return absl::OkStatus();
  }

  absl::Status Draw(const DrawPlan& plan) override {
    const GatherPlan& first = plan.gathers.front();
    const cuda::Address first_slices =
        plan.transitions ? AddTransitions(first, *plan.transitions) : AddSlices(first, first.valid_rows);
    for (const GatherPlan& gather : plan.gathers) {
      AddGather(gather, &gather == &first ? first_slices : AddSlices(gather, gather.valid_rows));
    }
    RR_RETURN_IF_ERROR(LaunchGather(first, plan.transitions ? plan.transitions->gamma : 0));
    // What stays on the host is gathered while the GPU works.
    GatherPlan on_host = first;
    on_host.copies.clear();
    on_host.stacks.clear();
    RunGather(on_host, executor_);
    return absl::OkStatus();
  }

  absl::Status Append(const AppendPlan& plan) override {
    if (plan.runs.empty()) return absl::OkStatus();
    const auto runs = program_.AddList<cuda::AppendRun>(std::ssize(plan.runs));
    std::ranges::transform(plan.runs, runs.items.begin(),
                           [](const AppendPlan::Run& run) { return std::bit_cast<cuda::AppendRun>(run); });
    const int64_t rows = int64_t{plan.runs.back().first_row} + plan.runs.back().rows;
    for (size_t i = 0; i < plan.copies.size(); ++i) program_.AddJob(plan.copies[i].to, inputs_[i].bytes(), rows);
    const cuda::AppendArguments arguments{program_.jobs(), runs.address, std::ssize(plan.runs)};
    return LaunchOnInputs(cuda::Kernel::kAppend, &arguments);
  }

  absl::Status Scatter(ScatterPlan& plan) override {
    if (plan.runs.empty()) return absl::OkStatus();
    const std::vector<int64_t> bounds = plan.SortIntoClusters();
    const auto runs = program_.AddList<cuda::ScatterRun>(std::ssize(plan.runs));
    for (size_t cluster = 0; cluster + 1 < bounds.size(); ++cluster) {
      const auto begin = static_cast<int32_t>(bounds[cluster]);
      const auto end = static_cast<int32_t>(bounds[cluster + 1]);
      for (int32_t i = begin; i < end; ++i) {
        const ScatterPlan::Run& run = plan.runs[i];
        runs.items[i] = {.step = run.step,
                         .first_row = run.first_row,
                         .env = static_cast<int32_t>(run.env),
                         .position = static_cast<int32_t>(run.step % plan.capacity),
                         .rows = static_cast<int32_t>(run.rows),
                         .cluster_begin = begin,
                         .cluster_end = end};
      }
    }
    for (size_t i = 0; i < plan.copies.size(); ++i) {
      const ScatterPlan::Copy& copy = plan.copies[i];
      program_.AddJob(copy.to, inputs_[i].bytes(), std::ssize(plan.runs) * plan.length).dtype = copy.dtype;
    }
    const cuda::ScatterArguments arguments{program_.jobs(), runs.address, plan.capacity, Divider(plan.length),
                                           plan.add};
    return LaunchOnInputs(cuda::Kernel::kScatter, &arguments);
  }

 private:
  // Without `rows`, each slice has the plan's length.
  cuda::Address AddSlices(const GatherPlan& plan, std::span<const int32_t> rows) {
    const auto slices = program_.AddList<cuda::Slice>(std::ssize(plan.envs));
    const Divider ring(plan.capacity);
    for (size_t i = 0; i < slices.items.size(); ++i) {
      slices.items[i] = {static_cast<int32_t>(plan.envs[i]),
                         static_cast<int32_t>(ring.Divide(plan.starts[i]).remainder),
                         rows.empty() ? static_cast<int32_t>(plan.length) : rows[i]};
    }
    return slices.address;
  }

  // Returns the slices of `now`, each with its number of steps.
  cuda::Address AddTransitions(const GatherPlan& now, const TransitionPlan& plan) {
    FindTransitionEnds(now, plan, 0, std::ssize(now.envs));
    std::vector<int32_t> steps(now.envs.size());
    for (size_t i = 0; i < steps.size(); ++i) steps[i] = static_cast<int32_t>(plan.next_starts[i] - now.starts[i]);
    const cuda::Address slices = AddSlices(now, steps);
    for (const TransitionPlan::Reward& reward : plan.rewards) {
      cuda::Job& returns = program_.AddJob(reward.from, reward.out, std::ssize(steps), DTypeSize(reward.dtype));
      returns.dtype = reward.dtype;
      returns.sums = true;
      returns.slices = slices;
    }
    return slices;
  }

  void AddGather(const GatherPlan& plan, cuda::Address slices) {
    const int64_t rows = std::ssize(plan.envs) * plan.length;
    for (const GatherPlan::Copy& copy : plan.copies) program_.AddJob(copy.from, copy.out, rows).slices = slices;
    if (plan.stacks.empty()) return;
    const auto history = program_.AddList<uint16_t>(rows);
    CountHistory(plan, history.items);
    for (const GatherPlan::Stack& stack : plan.stacks) {
      cuda::Job& job = program_.AddJob(stack.copy.from, stack.copy.out, rows * stack.frames);
      job.repeat = stack.repeat;
      job.slices = slices;
      job.history = history.address;
      job.frames = Divider(stack.frames);
    }
  }

  absl::Status LaunchGather(const GatherPlan& plan, double gamma) {
    if (plan.envs.empty()) return absl::OkStatus();
    const cuda::GatherArguments arguments{.jobs = program_.jobs(),
                                          .capacity = plan.capacity,
                                          .length = plan.length,
                                          .inner_axis = Divider(plan.time_major ? std::ssize(plan.envs) : plan.length),
                                          .time_major = plan.time_major,
                                          .gamma = gamma};
    RR_ASSIGN_OR_RETURN(Event done, program_.Run(stream_, cuda::Kernel::kGather, &arguments));
    output_->set_ready(std::move(done));
    return absl::OkStatus();
  }

  absl::Status LaunchOnInputs(cuda::Kernel kernel, const void* arguments) {
    // The fields of one call mostly share a stream, or a block.
    const auto alike = [](const Array& a, const Array& b) {
      return a.stream() == b.stream() && GpuBlock::Of(a) == GpuBlock::Of(b);
    };
    std::vector<Array> distinct;
    std::ranges::unique_copy(inputs_, std::back_inserter(distinct), alike);
    for (const Array& input : distinct) RR_RETURN_IF_ERROR(BeginUse(gpu_, input, stream_));
    try {
      RR_ASSIGN_OR_RETURN(const Event done, program_.Run(stream_, kernel, arguments));
      for (const Array& input : distinct) RR_RETURN_IF_ERROR(EndUse(gpu_, input, done));
    } catch (const std::bad_alloc&) {
      return absl::Status(absl::StatusCode::kResourceExhausted, "");  // The kernel may have been queued.
    }
    return absl::OkStatus();
  }

  Gpu& gpu_;
  GpuStream stream_;
  Executor& executor_;
  Program program_;
  GpuBlock* output_;
  std::vector<Array> inputs_;  // All on the GPU.
};

class GpuKernels final : public Kernels {
 public:
  GpuKernels(Gpu& gpu, Gpu::OwnedStream stream, Executor& executor)
      : gpu_(gpu), stream_(std::move(stream)), executor_(executor) {}
  GpuKernels(const GpuKernels&) = delete;
  GpuKernels& operator=(const GpuKernels&) = delete;
  ~GpuKernels() override {
    if (const absl::StatusOr<Event> done = gpu_.Record(stream_.get()); done.ok()) (*done)->Await().IgnoreError();
  }

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(const Needs& needs) override {
    constexpr int64_t kRunBytes = std::max({sizeof(cuda::Slice), sizeof(cuda::AppendRun), sizeof(cuda::ScatterRun)});
    const int64_t list_bytes = SizeSum(needs.runs * kRunBytes, SizeProduct(needs.stacked_rows, sizeof(uint16_t)));
    RR_ASSIGN_OR_RETURN(Program program, Program::Create(gpu_, needs.copies, list_bytes));
    auto launch = std::make_unique<GpuLaunch>(gpu_, stream_.get(), executor_, std::move(program), needs.output);
    RR_RETURN_IF_ERROR(launch->Stage(needs.inputs));
    return launch;
  }

  GpuStream stream() const override { return stream_.get(); }

 private:
  Gpu& gpu_;
  const Gpu::OwnedStream stream_;
  Executor& executor_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Kernels>> MakeGpuKernels(Gpu& gpu, Executor& executor) {
  RR_ASSIGN_OR_RETURN(Gpu::OwnedStream stream, gpu.NewStream());
  return std::make_unique<GpuKernels>(gpu, std::move(stream), executor);
}

}  // namespace replayring
