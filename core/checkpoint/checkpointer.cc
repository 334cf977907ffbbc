#include "core/checkpoint/checkpointer.h"

#include <fcntl.h>

#include <new>

#include "core/files.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

absl::Status ServerStopping() { return Unavailable("the server has stopped"); }

// Tells of a save or a load: every few seconds if it is long, and when it is done.
class ProgressLog {
 public:
  explicit ProgressLog(std::string doing) : doing_(std::move(doing)) {}

  void Note(int64_t bytes) {
    bytes_ = bytes;
    if (Clock::now() < next_) return;
    next_ = Clock::now() + kEvery;
    LogWarning(fmt::format("still {} after {:.0f} s: {} so far", doing_, seconds(), FormatBytes(bytes)));
  }

  void Done(std::string_view did, const std::string& path) const {
    LogInfo(fmt::format("{} {}: {} in {:.2f} s", did, Quote(path), FormatBytes(bytes_), seconds()));
  }

 private:
  static constexpr auto kEvery = std::chrono::seconds(5);

  double seconds() const { return ToSeconds(Clock::now() - began_); }

  const std::string doing_;
  const Clock::time_point began_ = Clock::now();
  Clock::time_point next_ = began_ + kEvery;
  int64_t bytes_ = 0;
};

absl::StatusOr<Contents> Load(const std::string& path, std::span<const Table> configured, TableMaker make, Wait& wait) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return FailedPrecondition("{}", LastError());
  ProgressLog log("restoring " + Quote(path));
  RR_ASSIGN_OR_RETURN(Contents contents, ReadCheckpoint(file, configured, make, [&](int64_t bytes) {
                        log.Note(bytes);
                        return wait.CheckCancelled();
                      }));
  log.Done("restored", path);
  return contents;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpointer>> Checkpointer::Open(const CheckpointOptions& options, uint64_t run_id) {
  if (!(options.interval >= 0)) {
    return InvalidArgument("checkpoint_interval must be zero or more seconds, got {}", options.interval);
  }
  if (options.keep < 1) return InvalidArgument("checkpoint_keep must be 1 or more, got {}", options.keep);
  RR_ASSIGN_OR_RETURN(const std::filesystem::path path, UserPath("checkpoint_dir", options.dir));
  RR_ASSIGN_OR_RETURN(CheckpointFolder folder, CheckpointFolder::Open(path));
  return std::make_unique<Checkpointer>(std::move(folder), options, run_id);
}

absl::StatusOr<Contents> Checkpointer::Restore(std::span<const Table> configured, TableMaker make, Wait& wait) {
  RR_ASSIGN_OR_RETURN(const std::vector<CheckpointFolder::Path> paths, folder_->List());
  if (paths.empty()) return Contents();
  std::string first_damage;
  for (size_t i = 0; i < paths.size(); ++i) {
    const std::string name = Quote(paths[i].string());
    absl::StatusOr<Contents> contents = Load(paths[i], configured, make, wait);
    if (absl::IsDataLoss(contents.status())) {
      const std::string damage = fmt::format("the checkpoint {} is damaged: {}", name, Message(contents.status()));
      LogWarning(damage);
      if (i == 0) first_damage = damage;
      continue;
    }
    if (!contents.ok()) return Within("cannot restore " + name, contents.status());
    if (i > 0) LogWarning(fmt::format("fell back to the older checkpoint {}; all that came after it is lost", name));
    for (const CheckpointFolder::Path& damaged : std::span(paths).first(i)) CheckpointFolder::SetAside(damaged);
    return contents;
  }
  return DataLoss("{}, and no older one is whole; move the checkpoints away to start empty", first_damage);
}

void Checkpointer::Start(std::function<absl::StatusOr<Contents>()> source) {
  saver_ = std::thread([this, source = std::move(source)] { Run(source); });
}

void Checkpointer::Run(const std::function<absl::StatusOr<Contents>()>& source) {
  const double interval = options_.interval > 0 ? std::min(options_.interval, Wait::kEndless) : Wait::kEndless;
  const MutexLock lock(mutex_);
  for (;;) {
    const Clock::time_point due = Clock::now() + ToDuration(interval);
    while (!stopping_ && wanted_ <= started_ && Clock::now() < due) changed_.WaitUntil(mutex_, due);
    if (stopping_) return;
    ++started_;
    mutex_.Unlock();
    const Clock::time_point began = Clock::now();
    absl::StatusOr<std::string> result;
    {
      const absl::StatusOr<Contents> contents = source();
      result = contents.ok() ? Save(*contents, /*abandonable=*/true) : contents.status();
    }
    if (!result.ok() && !absl::IsUnavailable(result.status())) LogWarning(Message(result.status()));
    mutex_.Lock();
    ++(result.ok() ? stats_.saved : stats_.failed);
    if (result.ok()) {
      saved_at_ = Clock::now();
      stats_.seconds = ToSeconds(saved_at_ - began);
      stats_.bytes = written_;
    }
    result_ = std::move(result);
    ++finished_;
    changed_.NotifyAll();
  }
}

absl::StatusOr<std::string> Checkpointer::Save(const Contents& contents, bool abandonable) try {
  ProgressLog log("saving a checkpoint");
  const auto progress = [&](int64_t bytes) {
    log.Note(written_ = bytes);
    return abandonable && stopping_ ? ServerStopping() : absl::OkStatus();
  };
  written_ = 0;
  const auto write = [&](const FileDescriptor& file) { return WriteCheckpoint(contents, run_id_, file, progress); };
  const absl::StatusOr<CheckpointFolder::Path> path = folder_->Add(write, options_.keep);
  if (!path.ok()) return Within("the checkpoint failed", path.status());
  log.Done("saved", *path);
  return path->string();
} catch (const std::bad_alloc&) {
  return ResourceExhausted("the checkpoint failed: the server ran out of memory");
}

absl::StatusOr<std::string> Checkpointer::Request(Wait& wait) {
  const MutexLock lock(mutex_);
  const int64_t mine = wanted_ = started_ + 1;
  changed_.NotifyAll();
  while (finished_ < mine) {
    if (stopping_) return ServerStopping();
    RR_RETURN_IF_ERROR(wait.Block(mutex_, changed_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      const bool earlier = finished_ + 1 < mine;
      return Obstacle{fmt::format("{} is still being saved, with {} written",
                                  earlier ? "an earlier checkpoint" : "the checkpoint", FormatBytes(written_))};
    }));
  }
  return result_;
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

absl::Status Checkpointer::SaveLast(const Contents& contents) {
  absl::Status status = Save(contents, /*abandonable=*/false).status();
  folder_.reset();
  return status;
}

}  // namespace replayring
