#include "core/device/kernels.h"

namespace replayring {
namespace {

class CpuLaunch final : public Launch {
 public:
  explicit CpuLaunch(Executor& executor) : executor_(executor) {}

  absl::Status Draw(const DrawPlan& plan) override { return Run(RunDraw, plan); }
  absl::Status Append(const AppendPlan& plan) override { return Run(RunAppend, plan); }
  absl::Status Scatter(ScatterPlan& plan) override { return Run(RunScatter, plan); }

 private:
  template <typename Plan>
  absl::Status Run(void (*kernel)(Plan&, Executor&), Plan& plan) {
    kernel(plan, executor_);
    return absl::OkStatus();
  }

  Executor& executor_;
};

class CpuKernels final : public Kernels {
 public:
  explicit CpuKernels(Executor& executor) : executor_(executor) {}

  absl::StatusOr<std::unique_ptr<Launch>> Prepare(const Needs& /*needs*/) override {
    return std::make_unique<CpuLaunch>(executor_);
  }

 private:
  Executor& executor_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCpuKernels(Executor& executor) { return std::make_unique<CpuKernels>(executor); }

}  // namespace replayring
