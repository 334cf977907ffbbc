#include "core/os/process_end.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "core/base/log.h"
#include "core/base/out_of_memory.h"
#include "core/os/ending_signals.h"
#include "core/os/fork.h"

namespace replayring {
namespace {

struct EndTasks {
  struct Entry {
    EndTask::Stage stage;
    EndTask::Work work;
  };

  const ForkGuard guard;
  Mutex mutex;
  std::map<const EndTask*, Entry> entries ABSL_GUARDED_BY(mutex);

  bool DefersSignals() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return std::ranges::any_of(entries,
                               [](const auto& each) { return each.second.stage != EndTask::Stage::kSendSteps; });
  }

  void Run(Ending ending) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    // A scheduler kills a job about 30 seconds after its warning, and the program has its own model to save.
    constexpr double kSecondsToSend = 2;
    constexpr double kSecondsToSave = 5;
    for (const EndTask::Stage stage : {EndTask::Stage::kFinish, EndTask::Stage::kSendSteps, EndTask::Stage::kSave}) {
      Wait wait(stage == EndTask::Stage::kSave ? kSecondsToSave : kSecondsToSend);
      for (const auto& [task, entry] : entries) {
        if (entry.stage == stage) LogIfError(CatchOutOfMemory([&, &work = entry.work] { work(ending, wait); }));
      }
    }
  }
};

// Never destroyed, because it is used during exit().
EndTasks& TheEndTasks() {
  static auto* const kTasks = new EndTasks;
  return *kTasks;
}

void BeforeSignal(Ending ending) {
  EndTasks& tasks = TheEndTasks();
  const MutexLock lock(tasks.mutex);
  tasks.Run(ending);
}

}  // namespace

EndTask::EndTask(Stage stage, Work work) {
  EndTasks& tasks = TheEndTasks();
  if (tasks.guard.forked()) return;
  [[maybe_unused]] static const int kRegistered = std::atexit(RunEndTasks);
  const MutexLock lock(tasks.mutex);
  tasks.entries[this] = {stage, std::move(work)};
  absl::Cleanup undo = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { tasks.entries.erase(this); };
  if (stage != Stage::kSendSteps) DeferEndingSignals(BeforeSignal);
  std::move(undo).Cancel();
}

void EndTask::Cancel() {
  EndTasks& tasks = TheEndTasks();
  if (tasks.guard.forked()) return;
  const MutexLock lock(tasks.mutex);
  const auto cancelled = tasks.entries.extract(this);
  if (cancelled && cancelled.mapped().stage != Stage::kSendSteps && !tasks.DefersSignals()) StopDeferringSignals();
}

void RunEndTasks() {
  EndTasks& tasks = TheEndTasks();
  if (tasks.guard.forked()) return;
  {
    const MutexLock lock(tasks.mutex);
    // Python has given SIGINT its default action back by now, and a second Ctrl-C must not cut the save short.
    if (tasks.DefersSignals()) DeferEndingSignals(BeforeSignal);
    tasks.Run(Ending::kCertain);
    tasks.entries.clear();
  }
  HoldIfEnding();
}

void HoldIfEnding() {
  while (IsEndingBySignal()) pause();
}

}  // namespace replayring
