// Writes or adds values to stored rows. One thread owns each stored unit, and applies all that falls on it in order.
// So there are no atomics, and sums are rounded as on the CPU.
#pragma once

#include "core/device/cuda/kernels/numbers.h"

namespace replayring::cuda {

RR_DEVICE WidestUnit AddUnits(WidestUnit a, WidestUnit b, DType dtype) {
  return {AddPacked(a.low, b.low, dtype), AddPacked(a.high, b.high, dtype)};
}

template <typename Unit>
RR_DEVICE Unit AddUnits(Unit a, Unit b, DType dtype) {
  return static_cast<Unit>(AddPacked(a, b, dtype));
}

RR_DEVICE void ScatterUnit(const ScatterArguments& scatter, const Job& job, int64_t unit) {
  const Divider::Result in_row = job.row_units.Divide(unit);
  const Divider::Result in_run = scatter.length.Divide(in_row.quotient);
  const int64_t index = in_run.quotient;
  const auto run = Element<ScatterRun>(scatter.runs, index);
  if (in_run.remainder >= run.rows) return;
  const int64_t step = run.step + in_run.remainder;
  const int64_t offset = in_row.remainder * job.width;
  // Where run i has its value for this unit, or 0 if it doesn't reach the step.
  const auto value_of = [&](int64_t i) -> Address {
    const auto other = Element<ScatterRun>(scatter.runs, i);
    if (step < other.step || step >= other.step + other.rows) return 0;
    return job.rows + (other.first_row + step - other.step) * job.row_bytes + offset;
  };
  // The owner is in the last run that reaches the step.
  for (int64_t i = index + 1; i < run.cluster_end; ++i) {
    if (value_of(i) != 0) return;
  }
  const Address to = RowAt(job, run.env, Wrap(run.position + in_run.remainder, scatter.capacity)) + offset;
  WithUnit(job.width, [&](auto zero) {
    using Unit = decltype(zero);
    Unit result = At<const Unit>(scatter.add ? to : value_of(index));
    for (int64_t i = run.cluster_begin; scatter.add && i <= index; ++i) {
      if (const Address from = value_of(i); from != 0) result = AddUnits(result, At<const Unit>(from), job.dtype);
    }
    At<Unit>(to) = result;
  });
}

RR_DEVICE void RunThread(const ScatterArguments& scatter, Thread thread) {
  const Job job = FindJob(scatter.jobs, thread.block);
  VisitUnits(thread.FirstUnit(job.first_block), job.units, [&](int64_t unit) { ScatterUnit(scatter, job, unit); });
}

}  // namespace replayring::cuda
