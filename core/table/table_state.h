#pragma once

#include <memory>

#include "core/memory/memory_budget.h"
#include "core/request/describe.h"
#include "core/table/contents.h"
#include "core/table/flow_control.h"
#include "core/table/leases.h"
#include "core/table/meter.h"
#include "core/table/repeat_filter.h"
#include "core/table/turns.h"
#include "core/table/unsaved_rows.h"
#include "core/table/wait_list.h"

namespace replayring {

// A table's totals, which checkpoints keep.
struct TableCounters {
  int64_t appended = 0;
  int64_t sampled = 0;
  int64_t stale_updates = 0;
};

// The parts of one live table, which its calls share. Each kind of call is in a file of its own beside this one.
//
// `mutex` guards all that follows it, and is never held while rows are copied. A call takes it to wait and to start its
// turn, copies, and takes it again to commit. All that can fail comes before the first change that others can see.
struct TableState {
  TableState(Table settings, const Registry& registry, std::shared_ptr<Executor> threads)
      : table(std::move(settings)), executor(std::move(threads)), contents(table, registry, *executor, arena) {}

  // Takes the lock to end a turn, and wakes the calls that can now go on.
  void EndTurn(Turn& turn) noexcept {
    const MutexLock lock(mutex);
    turns.End(turn);
    waiters.Wake();
  }

  // Closes the table because its GPU has failed, and returns the error that every call now gets.
  absl::Status Fail(const absl::Status& cause);

  const Table table;
  const uint64_t id = RandomId();  // Tells its slices from those of any other table, or server run.
  const uint64_t layout = LayoutHash(table);
  const std::shared_ptr<Executor> executor;
  Reservation reservation;  // It is released only after the arena's memory is.
  Arena arena;              // It outlives the parts that use it, and so the GPU's work too.
  alignas(kCacheLine) Meter meter;

  // What every append writes lies together, so that two writers pass few cache lines back and forth.
  alignas(kCacheLine) mutable Mutex mutex;
  TableCounters counters;
  uint64_t revision = 0;  // It grows with each change that a checkpoint would hold.
  Turns turns;

  alignas(kCacheLine) absl::Status closed;
  absl::Status failure;  // Of its GPU. The rows then cannot be trusted, and are not saved.
  TableContents contents;
  Leases leases{table.num_envs, arena};
  RowCounter row_counter{table.num_envs, arena};
  FlowControl flow{table, contents, row_counter};
  WaitList waiters{table, mutex, turns, meter};
  UnsavedRows* unsaved = nullptr;  // It is set while a checkpoint is saving the table.
  RepeatFilter repeats;
  int64_t undelivered = 0;  // Slices that have been drawn, but that `counters` gets only when their learner has them.
  TableCounters restored;   // What a checkpoint gave the counters, which the metrics subtract.
  int64_t restored_dropped = 0;
  Random seeds{RandomId()};  // For draws that bring none.
};

}  // namespace replayring
