#include <fmt/ranges.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "client/step_call.h"
#include "client/writer_impl.h"
#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/request/schema.h"

namespace replayring {

Writer::Impl::Impl(std::shared_ptr<Connection> connection, std::unique_ptr<StepSink> sink)
    : connection_(std::move(connection)), sink_(std::move(sink)), sorted_envs_(sink_->envs()) {
  std::ranges::sort(sorted_envs_);
  episode_rows_ = std::vector<std::atomic<int64_t>>(sorted_envs_.back() - sorted_envs_.front() + 1);
}

Writer::Impl::~Impl() {
  LogIfError(
      CatchOutOfMemory([this] { return Within("a writer was dropped without being closed", CloseUnattended()); }));
}

absl::Status Writer::Impl::CheckEnvs(const std::vector<int64_t>& listed) const {
  constexpr size_t kMostShown = 16;
  std::vector<bool> seen(sorted_envs_.size());
  for (const int64_t env : listed) {
    const auto place = std::ranges::lower_bound(sorted_envs_, env);
    if (place == sorted_envs_.end() || *place != env) {
      return InvalidArgument("{}: environment {} is not leased to this writer, which has {}{}", Label(sink_->table()),
                             env, fmt::join(std::span(envs()).first(std::min(envs().size(), kMostShown)), ", "),
                             envs().size() > kMostShown ? ", ..." : "");
    }
    const size_t index = place - sorted_envs_.begin();
    if (seen[index]) return InvalidArgument("{}: environment {} is listed twice", Label(sink_->table()), env);
    seen[index] = true;
  }
  return absl::OkStatus();
}

absl::StatusOr<Wait> Writer::Impl::BeginWrite(const std::vector<int64_t>& listed, Timeout timeout) const {
  RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(timeout));
  if (closed_) return WriterClosed();
  if (&listed != &envs()) RR_RETURN_IF_ERROR(CheckEnvs(listed));
  return wait;
}

absl::Status Writer::Impl::Send(StepInput& input, Wait& wait) {
  if (const int64_t before = sink_->envs_before(); before > 0) input.LowerEnvs(before);
  if (input.rows() == 0) return absl::OkStatus();
  RR_RETURN_IF_ERROR(sink_->Append(input, wait));
  CountRows(input.Outline());
  return absl::OkStatus();
}

void Writer::Impl::CountRows(const Steps& steps) {
  const int64_t lowest = sorted_envs_.front() - sink_->envs_before();
  const auto* flags = steps.flags.data<uint8_t>();
  for (size_t run = 0; run < steps.envs.size(); ++run) {
    std::atomic<int64_t>& count = episode_rows_[steps.envs[run] - lowest];
    int64_t rows = count.load(std::memory_order_relaxed);
    for (int32_t row = 0; row < steps.lengths[run]; ++row) rows = *flags++ != 0 ? 0 : rows + 1;
    count.store(rows, std::memory_order_relaxed);
  }
}

std::vector<int64_t> Writer::Impl::episode_rows() const {
  std::vector<int64_t> rows;
  rows.reserve(envs().size());
  for (const int64_t env : envs()) rows.push_back(episode_rows_[env - sorted_envs_.front()]);
  return rows;
}

absl::Status Writer::Impl::Write(const WriteCall& call, Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Wait wait, BeginWrite(call.envs, timeout));
  RR_ASSIGN_OR_RETURN(StepInput input, StepInput::Check(sink_->table(), call, sink_->gpu()));
  return Send(input, wait);
}

absl::Status Writer::Impl::Step(const Arrays& step, const StepOptions& options) {
  const std::vector<int64_t>& listed = options.envs ? *options.envs : envs();
  RR_ASSIGN_OR_RETURN(Wait wait, BeginWrite(listed, options.timeout));
  RR_ASSIGN_OR_RETURN(StepInput input, CheckStepCall(sink_->table(), step, listed, options, sink_->gpu()));
  return Send(input, wait);
}

absl::Status Writer::Impl::Flush(Timeout timeout) {
  RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(timeout));
  return closed_ ? WriterClosed() : sink_->Flush(wait);
}

absl::Status Writer::Impl::Close(Timeout timeout) {
  if (connection_->fork_guard().forked()) return absl::OkStatus();  // It is the parent's to close.
  RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(timeout));
  return CloseWithClient(wait);
}

absl::Status Writer::Impl::CloseUnattended() {
  constexpr double kPatienceSeconds = 5;
  if (connection_->fork_guard().forked() || closed_) return absl::OkStatus();
  for (;;) {
    RR_ASSIGN_OR_RETURN(Wait wait, connection_->NewWait(kPatienceSeconds));
    if (!sink_->AwaitProgress(wait)) return CloseWithClient(wait);
  }
}

absl::Status Writer::Impl::CloseWithClient(Wait& wait) {
  if (closed_.exchange(true)) return absl::OkStatus();
  absl::Cleanup undo = [this] { closed_ = false; };  // A close that runs out of memory can be called again.
  absl::Status status = sink_->Close(wait);
  std::move(undo).Cancel();
  return status;
}

const std::vector<int64_t>& Writer::envs() const { return impl_->envs(); }

bool Writer::closed() const { return impl_->closed(); }

std::vector<int64_t> Writer::episode_rows() const { return impl_->episode_rows(); }

absl::Status Writer::Append(const Arrays& step, const AppendOptions& options) {
  return CatchOutOfMemory([&] {
    return impl_->Write({WriteCall::Kind::kAppend, step, options.is_last, options.is_terminal,
                         options.envs ? *options.envs : envs(), options.mask, options.priority},
                        options.timeout);
  });
}

absl::Status Writer::Extend(const Arrays& steps, const ExtendOptions& options) {
  return CatchOutOfMemory([&] {
    return impl_->Write({WriteCall::Kind::kExtend, steps, options.is_last, options.is_terminal,
                         options.envs ? *options.envs : envs(), std::nullopt, options.priority},
                        options.timeout);
  });
}

absl::Status Writer::EndEpisode(const Arrays& final_step, const EndEpisodeOptions& options) {
  return CatchOutOfMemory([&] {
    return impl_->Write(
        {WriteCall::Kind::kEndEpisode, final_step,
         /*is_last=*/true, options.is_terminal, options.envs ? *options.envs : envs(), options.mask, options.priority},
        options.timeout);
  });
}

absl::Status Writer::Step(const Arrays& step, const StepOptions& options) {
  return CatchOutOfMemory([&] { return impl_->Step(step, options); });
}

absl::Status Writer::Flush(Timeout timeout) {
  return CatchOutOfMemory([&] { return impl_->Flush(timeout); });
}

absl::Status Writer::Close(Timeout timeout) {
  return CatchOutOfMemory([&] { return impl_->Close(timeout); });
}

absl::Status Writer::CloseUnattended() {
  return CatchOutOfMemory([&] { return impl_->CloseUnattended(); });
}

}  // namespace replayring
