#include "client/grpc/remote_sink.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/sampler_rules.h"
#include "core/request/schema.h"

namespace replayring {
namespace {

// Large enough that a message's fixed cost hardly counts, and small enough to stay in a core's cache.
constexpr int64_t kChunkBytes = int64_t{512} << 10;
// Beyond this, Append waits. A larger call still passes, alone.
constexpr int64_t kMostBufferedBytes = int64_t{32} << 20;
// Chunks that aren't full are sent this far apart. So a busy writer's rows share messages, and a slow one's don't wait.
constexpr auto kLinger = std::chrono::milliseconds(2);
// Chunks sent before an answer is read. They keep a link with some latency busy.
constexpr size_t kMostInFlight = 16;
// For each environment, where the table paces its writers. More would let an actor run ahead on an old policy.
constexpr int64_t kMostPacedSteps = 16;
constexpr double kHeartbeatsPerLease = 4;
// How long Close waits for the lease to be released, after a flush that worked.
constexpr double kReleaseSeconds = 1;
// How often the server may refuse one chunk for lack of memory before the writer fails.
constexpr int kMostRefusals = 3;

}  // namespace

RemoteSink::RemoteSink(std::unique_ptr<AppendLink> link, std::shared_ptr<BufferPool> pool)
    : link_(std::move(link)),
      pool_(std::move(pool)),
      row_bytes_(RowBytes(table()) + int64_t{sizeof(StepFlag) + 2 * sizeof(int32_t)}),  // At worst a run for each row.
      paced_(PacesWriters(table())),
      sender_([this] { RunSender(); }) {
  absl::Cleanup undo = [this] { StopSender(); };
  end_task_.emplace(EndTask::Stage::kSendSteps, [this](Ending ending, Wait& wait) { SendBeforeEnd(ending, wait); });
  std::move(undo).Cancel();
}

absl::Status RemoteSink::Append(const StepInput& input, Wait& wait) {
  if (MayOverwriteOwnSlices(table(), input.most_rows())) RR_RETURN_IF_ERROR(CheckWithServer(input, wait));
  const int64_t capacity = paced_ ? input.rows() : std::max(input.rows(), kChunkBytes / row_bytes_);
  const int64_t bytes = SizeProduct(capacity, row_bytes_);
  const MutexLock lock(mutex_);
  for (;;) {
    if (closing_) return WriterClosed();
    RR_RETURN_IF_ERROR(TakeProblem());
    // Buffering hides a short outage, but must not hide a server that is gone for good.
    if (!lost_since_ || Clock::now() - *lost_since_ < Wait::kRideOut) {
      if (sealed_ < chunks_.size() && chunks_.back().steps.room() >= input.rows()) {
        RR_RETURN_IF_ERROR(input.CopyTo(chunks_.back().steps));
        break;
      }
      if (HasRoom(input.rows(), bytes)) {
        RR_ASSIGN_OR_RETURN(StepBuffer steps, StepBuffer::Create(table(), capacity, *pool_));
        RR_RETURN_IF_ERROR(input.CopyTo(steps));
        const bool full = steps.room() < input.rows();
        chunks_.push_back({std::move(steps), bytes});
        sealed_ = chunks_.size() - (full ? 0 : 1);
        buffered_bytes_ += bytes;
        work_.NotifyAll();
        break;
      }
    }
    RR_RETURN_IF_ERROR(AwaitSender(wait));
  }
  rows_taken_ += input.rows();
  return absl::OkStatus();
}

// A refusal must reach the call that caused it, and so has to come before the steps are buffered.
absl::Status RemoteSink::CheckWithServer(const StepInput& input, Wait& wait) {
  {
    const MutexLock lock(mutex_);
    RR_RETURN_IF_ERROR(AwaitAcknowledged(wait));
    RR_RETURN_IF_ERROR(TakeProblem());
  }
  return link_->Check(input.Outline(), wait);
}

bool RemoteSink::HasRoom(int64_t rows, int64_t bytes) const {
  if (chunks_.empty()) return true;
  if (paced_ && rows_taken_ - rows_acknowledged_ + rows > kMostPacedSteps * std::ssize(envs())) return false;
  return buffered_bytes_ + bytes <= kMostBufferedBytes;
}

absl::Status RemoteSink::Flush(Wait& wait) {
  const MutexLock lock(mutex_);
  if (chunks_.empty() && rows_stored_ > 0) {
    // Only the server can say that the steps it acknowledged are still there.
    heartbeat_wanted_ = true;
    work_.NotifyAll();
    for (const uint64_t before = answers_; answers_ == before && failure_.ok();) RR_RETURN_IF_ERROR(AwaitSender(wait));
  }
  RR_RETURN_IF_ERROR(AwaitAcknowledged(wait));
  return TakeProblem();
}

absl::Status RemoteSink::SendBuffered(Wait& wait) {
  const MutexLock lock(mutex_);
  sealed_ = chunks_.size();
  work_.NotifyAll();
  for (const int64_t target = rows_taken_;
       rows_acknowledged_ < target && failure_.ok() && (held_.empty() || hold_passes_);) {
    RR_RETURN_IF_ERROR(AwaitSender(wait));
  }
  return absl::OkStatus();
}

bool RemoteSink::AwaitProgress(Wait& wait) {
  const MutexLock lock(mutex_);
  sealed_ = chunks_.size();
  work_.NotifyAll();
  const int64_t before = rows_acknowledged_;
  while (rows_acknowledged_ == before) {
    if (chunks_.empty() || !failure_.ok() || !AwaitSender(wait).ok()) return false;
  }
  return true;
}

void RemoteSink::SendBeforeEnd(Ending ending, Wait& wait) {
  SendBuffered(wait).IgnoreError();
  if (ending == Ending::kPossible) return;
  {
    const MutexLock lock(mutex_);
    if (!chunks_.empty()) {
      LogWarning(fmt::format("{}: the process ends with {} that the server has not taken{}", Label(table()),
                             Count(rows_taken_ - rows_acknowledged_, "step"), held_.empty() ? "" : " (" + held_ + ")"));
    }
    closing_ = true;
    failure_.Update(WriterClosed());
    progress_.NotifyAll();
  }
  ReleaseLease(std::min(kReleaseSeconds, wait.remaining_seconds())).IgnoreError();
}

absl::StatusOr<std::optional<AppendLink::Restart>> RemoteSink::ReleaseLease(double seconds) {
  const MutexLock lock(releasing_);
  if (released_) return std::nullopt;
  StopSender();
  auto restart = link_->Release(seconds);
  released_ = true;
  return restart;
}

absl::Status RemoteSink::Close(Wait& wait) {
  absl::Status status;
  {
    const MutexLock lock(mutex_);
    closing_ = true;
    progress_.NotifyAll();
    status = AwaitAcknowledged(wait);
  }
  const auto released = ReleaseLease(status.ok() ? kReleaseSeconds : 0);

  const MutexLock lock(mutex_);
  if (const auto restart = released.value_or(std::nullopt)) NoteRestart(*restart);
  if (absl::IsUnavailable(released.status()) && status.ok() && rows_stored_ > 0) {
    LogWarning(
        fmt::format("{}: a writer has closed, but its server is lost, and may have lost steps too", Label(table())));
  }
  if (!status.ok()) {
    status = WithUnsent(status);
  } else if (rows_lost_ > 0 || !chunks_.empty()) {
    status = TakeProblem();
  }
  failure_.Update(WriterClosed());
  chunks_.clear();
  sealed_ = 0;
  progress_.NotifyAll();
  return status;
}

absl::Status RemoteSink::TakeProblem() {
  if (rows_lost_ == 0) return failure_.ok() ? failure_ : WithUnsent(failure_);
  const std::string loss = fmt::format("{}: the server restarted, and lost {} that it had acknowledged", Label(table()),
                                       Count(rows_lost_, "step"));
  absl::Status problem =
      closing_ || !failure_.ok()
          ? WithUnsent(DataLoss("{}", loss))
          : DataLoss("{}; this call stored nothing, and the writer carries on with new episodes", loss);
  rows_lost_ = 0;  // This comes last, so that the loss is still reported if there is no memory for the message.
  return problem;
}

absl::Status RemoteSink::WithUnsent(const absl::Status& status) const {
  const int64_t unsent = rows_taken_ - rows_acknowledged_;
  return unsent == 0
             ? status
             : absl::Status(status.code(), fmt::format("{}; {} unsent", Message(status), Count(unsent, "step")));
}

absl::Status RemoteSink::AwaitSender(Wait& wait) {
  return wait.Block(mutex_, progress_, [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (lost_since_) return lost_;
    if (!held_.empty()) return Obstacle{held_};
    if (chunks_.empty()) return Obstacle{fmt::format("the server at {} has not answered", link_->channel().address())};
    return Obstacle{fmt::format("{}: the server at {} has not yet taken the writer's {}", Label(table()),
                                link_->channel().address(), Count(rows_taken_ - rows_acknowledged_, "buffered step"))};
  });
}

// Also returns, without an error, if the sender fails.
absl::Status RemoteSink::AwaitAcknowledged(Wait& wait) {
  sealed_ = chunks_.size();
  work_.NotifyAll();
  const int64_t target = rows_taken_;
  while (rows_acknowledged_ < target && failure_.ok()) RR_RETURN_IF_ERROR(AwaitSender(wait));
  return absl::OkStatus();
}

void RemoteSink::StopSender() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    work_.NotifyAll();
  }
  if (sender_.joinable()) sender_.join();
}

void RemoteSink::RunSender() {
  const auto note_loss = [this](const Obstacle& obstacle) {
    if (!obstacle.server_lost) return;
    const MutexLock lock(mutex_);
    lost_since_ = lost_since_.value_or(Clock::now());
    lost_ = obstacle;
  };
  Wait wait(Wait::kEndless,
            {.cancelled = [this] { return stopping_ ? WriterClosed() : absl::OkStatus(); }, .report = note_loss});
  absl::Status status;
  while (status.ok()) {
    // If this thread runs out of memory, there is no cause: the steps stay buffered, and it tries again.
    absl::Status cause;
    CatchOutOfMemory([&] { cause = Pump(wait); }).IgnoreError();
    while (!stopping_ && !CatchOutOfMemory([&] { status = Recover(cause, wait); }).ok()) {
      std::this_thread::sleep_for(Wait::kTick);
    }
    if (stopping_) return;
  }
  const MutexLock lock(mutex_);
  failure_ = status;
  progress_.NotifyAll();
}

// Sends on one stream until that breaks, or the sink stops.
absl::Status RemoteSink::Pump(Wait& wait) {
  const Clock::duration heartbeat = ToDuration(link_->lease_timeout() / kHeartbeatsPerLease);
  const auto note_hold = [this](const Obstacle& obstacle) {
    const MutexLock lock(mutex_);
    held_ = obstacle.reason;
    hold_passes_ = obstacle.passing;
    lost_since_.reset();
  };
  size_t in_flight = 0;
  for (;;) {
    const Clock::time_point heartbeat_due = Clock::now() + heartbeat;
    Task task = Task::kStop;
    const Chunk* chunk = nullptr;
    uint64_t sequence = 0;
    {
      const MutexLock lock(mutex_);
      task = NextTask(in_flight, heartbeat_due);
      if (task == Task::kSend) chunk = &chunks_[in_flight];
      sequence = acknowledged_ + 1 + in_flight;
    }
    if (task == Task::kStop) return WriterClosed();
    if (task == Task::kSend) {
      const Steps steps = chunk->steps.View(table());
      RR_RETURN_IF_ERROR(link_->Send(sequence, &steps, wait));
      ++in_flight;
      continue;
    }
    if (task == Task::kHeartbeat) RR_RETURN_IF_ERROR(link_->Send(0, nullptr, wait));
    RR_ASSIGN_OR_RETURN(const uint64_t stored, link_->Receive(wait, note_hold));
    if (task == Task::kReceive) --in_flight;
    const MutexLock lock(mutex_);
    Acknowledge(stored);
  }
}

RemoteSink::Task RemoteSink::NextTask(size_t in_flight, Clock::time_point heartbeat_due) {
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    if (in_flight < sealed_ && in_flight < kMostInFlight) return Task::kSend;
    if (in_flight > 0) return Task::kReceive;
    if (!chunks_.empty() && now >= linger_until_) {
      linger_until_ = now + kLinger;
      sealed_ = chunks_.size();
      return Task::kSend;
    }
    if (std::exchange(heartbeat_wanted_, false) || now >= heartbeat_due) return Task::kHeartbeat;
    work_.WaitUntil(mutex_, chunks_.empty() ? heartbeat_due : std::min(heartbeat_due, linger_until_));
  }
  return Task::kStop;
}

// Gets the lease back after `cause` broke the stream. An error is final.
absl::Status RemoteSink::Recover(const absl::Status& cause, Wait& wait) {
  // The pause also keeps a stream that breaks again and again from spinning.
  if (absl::IsUnavailable(cause)) RR_RETURN_IF_ERROR(wait.Pause(link_->channel().Lost(cause)));
  if (cause.ok() || absl::IsResourceExhausted(cause)) RR_RETURN_IF_ERROR(wait.Pause({}));
  const std::string revived_warning =
      Label(table()) + ": a writer was silent for so long that its lease expired; it carries on with new episodes";
  AppendLink::Resumed resumed{};
  RR_RETURN_IF_ERROR(link_->channel().Persist(wait, [&]() -> absl::Status {
    const absl::StatusOr<AppendLink::Resumed> answer = link_->Resume(wait);
    if (answer.ok()) resumed = *answer;
    // Only the answer says which steps are stored, so it is worth waiting until the server has the memory for one.
    return absl::IsResourceExhausted(answer.status()) ? Unavailable("{}", Message(answer.status())) : answer.status();
  }));
  if (resumed.revived) LogWarning(revived_warning);

  const MutexLock lock(mutex_);
  if (resumed.restart) NoteRestart(*resumed.restart);
  Acknowledge(resumed.sequence);
  if (cause.ok() || absl::IsUnavailable(cause) || resumed.restart || resumed.revived) return absl::OkStatus();
  // A shortage of the server's memory may pass, so only one that meets the same steps several times ends the writer.
  if (absl::IsResourceExhausted(cause) && (chunks_.empty() || ++chunks_.front().refusals < kMostRefusals)) {
    return absl::OkStatus();
  }
  return cause;
}

void RemoteSink::DropOldestChunk() {
  rows_acknowledged_ += chunks_.front().steps.rows;
  rows_stored_ += chunks_.front().steps.rows;
  buffered_bytes_ -= chunks_.front().bytes;
  chunks_.pop_front();
  --sealed_;
}

void RemoteSink::NoteRestart(const AppendLink::Restart& restart) {
  while (restart.from_last_run && sealed_ > 0 && rows_stored_ < restart.steps) DropOldestChunk();
  rows_lost_ += std::max<int64_t>(0, std::exchange(rows_stored_, restart.steps) - restart.steps);
  acknowledged_ = 0;
}

void RemoteSink::Acknowledge(uint64_t sequence) {
  for (; acknowledged_ < sequence && sealed_ > 0; ++acknowledged_) DropOldestChunk();
  ++answers_;
  held_.clear();
  lost_since_.reset();
  progress_.NotifyAll();
}

}  // namespace replayring
