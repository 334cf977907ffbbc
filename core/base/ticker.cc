#include "core/base/ticker.h"

#include "core/base/out_of_memory.h"

namespace replayring {

void Ticker::Stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    stop_requested_.NotifyAll();
  }
  if (thread_.joinable()) thread_.join();
}

void Ticker::Run() {
  while (Pause()) CatchOutOfMemory(tick_).IgnoreError();
}

bool Ticker::Pause() {
  const Clock::time_point due = Clock::now() + pause_;
  const MutexLock lock(mutex_);
  while (!stopping_ && Clock::now() < due) stop_requested_.WaitUntil(mutex_, due);
  return !stopping_;
}

}  // namespace replayring
