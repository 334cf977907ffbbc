#include "client/shards/shard.h"

#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

// A call that has taken this long makes the watcher ask. With that request's own patience, a silent shard is lost
// after two seconds, where its connection is dropped after eight.
constexpr auto kSuspectAfter = std::chrono::milliseconds(500);
constexpr double kProbeSeconds = 0.5;
constexpr auto kProbeEvery = std::chrono::milliseconds(200);

}  // namespace

Shard::Shard(size_t index, std::shared_ptr<Channel> channel)
    : index_(index), label_(fmt::format("shard {} ({})", index, channel->address())), transport_(std::move(channel)) {}

Shard::~Shard() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyAll();
  }
  if (watcher_.joinable()) watcher_.join();
}

Obstacle Shard::obstacle() {
  const MutexLock lock(mutex_);
  return {fmt::format("{} is lost: {}", label_, cause_), /*server_lost=*/true};
}

absl::Status Shard::Call(double seconds, const std::atomic<bool>& cancelled,
                         absl::FunctionRef<absl::Status(Wait&)> call) {
  Clock::time_point suspect_at = Clock::now() + kSuspectAfter;
  const auto check = [&]() -> absl::Status {
    if (cancelled) return absl::CancelledError();
    if (lost_) return absl::UnavailableError("it is lost");
    if (const Clock::time_point now = Clock::now(); now >= suspect_at) {
      suspect_at = now + kSuspectAfter;
      Suspect();
    }
    return absl::OkStatus();
  };
  Wait wait(seconds, {.cancelled = check});
  absl::Status status = call(wait);
  if (absl::IsUnavailable(status)) Lose(status);
  return status;
}

void Shard::Suspect() {
  const MutexLock lock(mutex_);
  suspected_ = true;
  if (!watcher_.joinable()) watcher_ = std::thread([this] { Watch(); });
  changed_.NotifyAll();
}

void Shard::Lose(const absl::Status& cause) {
  {
    const MutexLock lock(mutex_);
    if (lost_.exchange(true)) return;
    cause_ = Message(cause);
  }
  LogWarning(fmt::format("{} is lost, and is left out until it answers: {}", label_, Message(cause)));
  Suspect();
}

void Shard::Probe() {
  Wait wait(kProbeSeconds, {.cancelled = [this] { return stopping_ ? absl::CancelledError() : absl::OkStatus(); }});
  v1::GetServerResponse response;
  const absl::Status status = transport_.channel().Unary("GetServer", v1::GetServerRequest(), response, wait);
  if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
    // On a slow link the answer may be behind a batch that is still arriving.
    if (absl::IsUnavailable(status) || !transport_.channel().IsBusy()) Lose(status);
  } else if (!stopping_ && lost_.exchange(false)) {  // A refusal is an answer too, which calls will then meet.
    LogWarning(label_ + " has rejoined");
  }
}

void Shard::Watch() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (!suspected_ && !lost_) {
      changed_.Wait(mutex_);
      continue;
    }
    {
      const MutexUnlock unlock(mutex_);
      CatchOutOfMemory([this] { Probe(); }).IgnoreError();  // A lost shard is probed again.
    }
    suspected_ = false;
    const Clock::time_point next = Clock::now() + kProbeEvery;
    while (!stopping_ && Clock::now() < next) changed_.WaitUntil(mutex_, next);
  }
}

void Shard::NoteMissing(const std::string& table, bool missing) {
  const MutexLock lock(mutex_);
  if (!missing) {
    missing_.erase(table);
  } else if (missing_.insert(table).second) {
    LogWarning(fmt::format("{} has no table {}, and is left out until that is created", label_, Quote(table)));
  }
}

}  // namespace replayring
