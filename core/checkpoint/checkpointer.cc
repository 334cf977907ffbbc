#include "core/checkpoint/checkpointer.h"

#include <algorithm>

#include "core/base/out_of_memory.h"
#include "core/checkpoint/progress_log.h"
#include "core/os/files.h"

namespace replayring {
namespace {

absl::Status ServerStopping() { return Unavailable("the server has stopped"); }

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpointer>> Checkpointer::Open(const std::string& dir,
                                                                 const CheckpointOptions& options, uint64_t run_id) {
  if (!(options.interval >= 0)) {
    return InvalidArgument("checkpoint_interval must be zero or more seconds, got {}", options.interval);
  }
  if (options.keep < 1) return InvalidArgument("checkpoint_keep must be 1 or more, got {}", options.keep);
  RR_ASSIGN_OR_RETURN(const std::filesystem::path path, UserPath("checkpoint_dir", dir));
  RR_ASSIGN_OR_RETURN(CheckpointFolder folder, CheckpointFolder::Open(path));
  return std::make_unique<Checkpointer>(std::move(folder), options, run_id);
}

void Checkpointer::Start(Source source, std::optional<Saved> newest) {
  newest_ = std::move(newest);
  saver_ = std::thread([this, source = std::move(source)] { Run(source); });
}

void Checkpointer::Run(const Source& source) {
  const double interval = options_.interval > 0 ? std::min(options_.interval, Wait::kEndless) : Wait::kEndless;
  const MutexLock lock(mutex_);
  for (;;) {
    const Clock::time_point due = Clock::now() + ToDuration(interval);
    while (!stopping_ && jobs_.empty() && Clock::now() < due) changed_.WaitUntil(mutex_, due);
    if (stopping_) return;
    std::shared_ptr<Job> job;
    if (!jobs_.empty()) {
      job = std::move(jobs_.front());
      jobs_.pop_front();
      job->started = true;
    }
    absl::StatusOr<std::string> result;
    {
      const MutexUnlock unlock(mutex_);
      result = CatchOutOfMemory([&] { return SaveFrom(source, job.get()); }, Blame::kServer);
      if (!absl::IsUnavailable(result.status())) LogIfError(result.status());
    }
    if (result.ok()) saved_at_ = Clock::now();
    if (!result.ok()) ++stats_.failed;
    *patience_.gave_up = false;
    if (job != nullptr) job->result = std::move(result);
    changed_.NotifyAll();
  }
}

absl::StatusOr<std::string> Checkpointer::SaveFrom(const Source& source, const Job* job) {
  RR_ASSIGN_OR_RETURN(const Contents contents, source());
  if (job == nullptr && IsSaved(contents)) return std::string();
  return Save(contents, job != nullptr ? job->name : "", /*abandonable=*/true);
}

// Saving the same again would only rotate older checkpoints away.
bool Checkpointer::IsSaved(const Contents& contents) const {
  std::error_code unused;
  return newest_ && newest_->revision == contents.revision() && exists(newest_->path, unused);
}

absl::StatusOr<std::string> Checkpointer::Save(const Contents& contents, const std::string& name, bool abandonable) {
  const Clock::time_point began = Clock::now();
  ProgressLog log("saving a checkpoint");
  const auto progress = [&](int64_t bytes) {
    log.Note(written_ = bytes);
    return abandonable && stopping_ ? ServerStopping() : absl::OkStatus();
  };
  written_ = 0;
  Contents::Revision revision = contents.revision();  // What changes during the save counts as unsaved.
  const auto write = [&](const FileDescriptor& file) {
    return WriteCheckpoint(contents, run_id_, file, progress, patience_);
  };
  const auto add = [&] { return folder_->Add(name, write); };
  RR_ASSIGN_OR_RETURN(const CheckpointFolder::Path path,
                      Within("the checkpoint failed", CatchOutOfMemory(add, Blame::kServer)));
  {
    const MutexLock lock(mutex_);
    ++stats_.saved;
    stats_.seconds = ToSeconds(Clock::now() - began);
    stats_.bytes = written_;
  }
  // The checkpoint is on the disk, so what fails from here on is only logged.
  LogIfError(CatchOutOfMemory([&] {
    newest_ = {path, std::move(revision)};
    log.Done("saved", path);
    return folder_->Rotate(options_.keep);
  }));
  return path.string();
}

absl::StatusOr<std::string> Checkpointer::Request(const std::string& name, Wait& wait) {
  constexpr size_t kMostJobs = 1024;
  const MutexLock lock(mutex_);
  const auto same = std::ranges::find(jobs_, name, &Job::name);
  if (same == jobs_.end() && jobs_.size() == kMostJobs) {
    return ResourceExhausted("{} checkpoints are already waiting to be saved", kMostJobs);
  }
  const std::shared_ptr<const Job> job =
      same != jobs_.end() ? *same : jobs_.emplace_back(std::make_shared<Job>(Job{name}));
  changed_.NotifyAll();
  for (const auto& result = job->result;;) {
    if (result) return *result;
    if (stopping_) return ServerStopping();
    // The thread that saves may be stuck in a write for ever.
    if (*patience_.gave_up)
      return Within(job->started ? "the checkpoint failed" : "an earlier checkpoint hangs", patience_.Error());
    RR_RETURN_IF_ERROR(wait.Block(mutex_, changed_, [&] {
      return Obstacle{fmt::format("{} is still being saved, with {} written",
                                  job->started ? "the checkpoint" : "an earlier checkpoint", FormatBytes(written_))};
    }));
  }
}

CheckpointStats Checkpointer::Stats() {
  const MutexLock lock(mutex_);
  stats_.age = ToSeconds(Clock::now() - saved_at_);
  return stats_;
}

void Checkpointer::Stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  if (saver_.joinable()) saver_.join();
}

absl::Status Checkpointer::SaveLast(absl::FunctionRef<Contents()> source) {
  const auto save = [&] {
    const Contents contents = source();
    return IsSaved(contents) ? absl::OkStatus() : Save(contents, "", /*abandonable=*/false).status();
  };
  absl::Status status = CatchOutOfMemory(save, Blame::kServer);
  folder_.reset();
  return status;
}

}  // namespace replayring
