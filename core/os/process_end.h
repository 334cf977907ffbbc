// What must be done before the process ends, whether by exit() or by a signal, so that no steps are lost.
#pragma once

#include <cstdint>
#include <functional>

#include "core/base/wait.h"

namespace replayring {

enum class Ending : uint8_t {
  kCertain,
  kPossible,  // The program has a handler of its own for the signal, which may or may not end it.
};

// Work that is done as the process ends, unless it has been cancelled or destroyed. A forked child inherits none.
//
// While there is a task of the stage kFinish or kSave, the signals that would end the process run the tasks first.
class EndTask {
 public:
  // The stages run in this order. The first is for a program's last writes.
  enum class Stage : uint8_t { kFinish, kSendSteps, kSave };
  // The tasks of a stage share the wait, which ends after a few seconds.
  using Work = std::function<void(Ending, Wait&)>;

  EndTask(Stage stage, Work work);
  EndTask(const EndTask&) = delete;
  EndTask& operator=(const EndTask&) = delete;
  ~EndTask() { Cancel(); }

  // Waits if the tasks are running. Thread-safe.
  void Cancel();
};

// Runs the tasks now. exit() does so by itself, but a runtime may know a better moment.
void RunEndTasks();

// Never returns if a signal is ending the process. A thread that calls this after each call of the library doesn't see
// the errors of a stopped server, and so cannot end the process in another way.
void HoldIfEnding();

}  // namespace replayring
