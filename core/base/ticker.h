#pragma once

#include <functional>
#include <thread>

#include "core/base/mutex.h"

namespace replayring {

// Calls a function again and again on a thread of its own, with a fixed pause before each call. A call that runs out
// of memory is abandoned, and the next one comes as usual.
class Ticker {
 public:
  Ticker(Clock::duration pause, std::function<void()> tick)
      : pause_(pause), tick_(std::move(tick)), thread_([this] { Run(); }) {}
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() { Stop(); }

  // Waits for a call in progress. No further one begins. Only one thread at a time may call this.
  void Stop();

 private:
  void Run();
  // Returns false if the ticker was stopped.
  bool Pause();

  const Clock::duration pause_;
  const std::function<void()> tick_;
  Mutex mutex_;
  CondVar stop_requested_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace replayring
