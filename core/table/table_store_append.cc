// TableStore's appends: wait for the gate and for pins, then store.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/request/schema.h"
#include "core/table/table_store.h"

namespace replayring {

absl::Status TableStore::Append(uint64_t writer_id, uint64_t sequence, const Steps& steps, Wait& wait) {
  const Clock::time_point began = Clock::now();
  RR_ASSIGN_OR_RETURN(const MatchedSteps arrays, CheckSteps(table_, steps));
  RR_ASSIGN_OR_RETURN(const std::unique_ptr<Launch> launch,
                      Within(table_, kernels_->Prepare({.inputs = arrays.fields,
                                                        .copies = std::ssize(arrays.fields),
                                                        .runs = 2 * std::ssize(steps.envs)})));
  const MutexLock lock(mutex_);
  RR_ASSIGN_OR_RETURN(Leases::Lease* const lease, AwaitRoom(writer_id, sequence, steps, wait));
  if (lease == nullptr) return absl::OkStatus();
  RR_RETURN_IF_ERROR(CloseIfFailed(Store(steps, arrays, *launch)));
  leases_.CountAppend(*lease, steps.rows());
  appended_ += steps.rows();
  gate_.CountAppend(steps.rows());
  meter_.CountCall(Operation::kAppend, began);
  readers_.NotifyAll();
  return absl::OkStatus();
}

absl::Status TableStore::CheckAppend(const Steps& steps) {
  RR_RETURN_IF_ERROR(Within(Label(table_), CheckRunsAndFlags(steps)));
  for (const int32_t env : steps.envs)
    RR_RETURN_IF_ERROR(Within(Label(table_), CheckRange("an environment's id", env, 0, table_.num_envs - 1)));
  const MutexLock lock(mutex_);
  RR_RETURN_IF_ERROR(closed_);
  return gate_.CheckOwnSlices(steps);
}

// Each kind of wait lets go of the mutex, so after it everything is checked again.
absl::StatusOr<Leases::Lease*> TableStore::AwaitRoom(uint64_t writer_id, uint64_t sequence, const Steps& steps,
                                                     Wait& wait) {
  const auto overwrites = [&](Pin& pin) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    const std::span<const RingExtent> rings = index_.rings();
    return incoming_.Any(
        steps, [&](int64_t env, int64_t rows) { return pin.Blocks(env, rings[env].head + rows - table_.capacity); });
  };
  const auto obstacle = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS { return Obstacle{gate_.WhyAppendWaits(steps)}; };
  const Gate::WaitingAppend waiting{writer_id, steps};
  std::shared_ptr<void> keep_alive;  // Set from the first wait for the gate on.
  const absl::Cleanup end_wait = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (keep_alive != nullptr) gate_.EndWait(&waiting);
  };

  for (;;) {
    RR_ASSIGN_OR_RETURN(Leases::Lease* const lease, FindLease(writer_id));
    for (const int32_t env : steps.envs) {
      if (!leases_.Owns(writer_id, env)) {
        return InvalidArgument("{}: environment {} is not leased to this writer", Label(table_), env);
      }
    }
    if (sequence != 0 && sequence <= lease->sequence) return nullptr;
    if (sequence > lease->sequence + 1) {
      return FailedPrecondition("{}: expected the writer's append number {}, got {}", Label(table_),
                                lease->sequence + 1, sequence);
    }
    RR_RETURN_IF_ERROR(gate_.CheckOwnSlices(steps));
    if (gate_.AdmitsAppend(steps)) {
      if (!AwaitUnpinned(writer_id, overwrites)) return lease;
      continue;
    }
    if (std::exchange(keep_alive, lease->keep_alive) == nullptr) {
      gate_.BeginWait(&waiting);
      readers_.NotifyAll();
    }
    RR_RETURN_IF_ERROR(Block(gate_.HoldOn(steps), writers_, wait, obstacle));
  }
}

absl::Status TableStore::Store(const Steps& steps, const MatchedSteps& arrays, Launch& launch) {
  append_plan_.runs.clear();
  int64_t first_row = 0;
  size_t call = 0;
  size_t next_call_run = 0;
  incoming_.ForEachRun(steps, [&](size_t run, int64_t rows_from_here) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (run == next_call_run) {
      for (const auto& sampler : samplers_) sampler->BeginCall();
      next_call_run += steps.calls.empty() ? steps.envs.size() : steps.calls[call++];
    }
    const int32_t env = steps.envs[run];
    const std::span<const uint8_t> flags(steps.flags.data<uint8_t>() + first_row, steps.lengths[run]);
    // Rows that this same append overwrites are never copied, so no two runs of the plan overlap.
    StoreRun(env, flags, first_row, std::clamp<int64_t>(rows_from_here - table_.capacity, 0, std::ssize(flags)));
    for (size_t i = 0; i < samplers_.size(); ++i) {
      const std::byte* priorities = arrays.priorities[i];
      samplers_[i]->Add({env, flags, priorities != nullptr ? priorities + first_row * sizeof(double) : nullptr});
    }
    first_row += std::ssize(flags);
  });

  append_plan_.copies.clear();
  for (size_t i = 0; i < arrays.fields.size(); ++i)
    append_plan_.copies.push_back({arrays.fields[i]->bytes(), rings_.field(i)});
  return launch.Append(append_plan_);
}

// Stores the flags, moves the index on, and plans the copies of the fields.
void TableStore::StoreRun(int32_t env, std::span<const uint8_t> flags, int64_t first_row, int64_t skipped) {
  const int64_t capacity = table_.capacity;
  const int64_t rows = std::ssize(flags);
  const RingExtent& ring = index_.rings()[env];
  const int64_t first_step = ring.head;
  index_.Advance(env, rows);

  int64_t position = (first_step + skipped) % capacity;
  for (int64_t row = 0; row < rows; ++row) {
    if (row >= skipped) {
      rings_.flag(env, position) = flags[row] | kStepStored | (first_step + row == ring.open_start ? kStepFirst : 0);
      if (++position == capacity) position = 0;
    }
    if (flags[row] != 0) index_.EndEpisode(env, first_step + row + 1);
  }

  append_plan_.AddRuns(env, first_step + skipped, first_row + skipped, rows - skipped, capacity);
}

}  // namespace replayring
