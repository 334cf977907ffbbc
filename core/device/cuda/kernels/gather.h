// Copies slices out of the rings, with their padding and stacks, and sums the rewards of transitions.
#pragma once

#include "core/device/cuda/kernels/numbers.h"

namespace replayring::cuda {

RR_DEVICE Address FindSource(const GatherArguments& gather, const Job& job, int64_t unit) {
  const Divider::Result in_row = job.row_units.Divide(unit);
  const Divider::Result in_stack = job.frames.Divide(in_row.quotient);
  const Divider::Result in_batch = gather.inner_axis.Divide(in_stack.quotient);
  const int64_t index = gather.time_major ? in_batch.remainder : in_batch.quotient;
  const int64_t t = gather.time_major ? in_batch.quotient : in_batch.remainder;
  const auto slice = Element<Slice>(job.slices, index);
  if (t >= slice.rows) return 0;
  int64_t back = job.frames.divisor() - 1 - in_stack.remainder;
  if (back > 0) {
    const int64_t history = Element<uint16_t>(job.history, index * gather.length + t);
    if (back > history && !job.repeat) return 0;
    if (back > history) back = history;
  }
  return RowAt(job, slice.env, Wrap(slice.position + t - back, gather.capacity)) + in_row.remainder * job.width;
}

RR_DEVICE void SumRewards(const GatherArguments& gather, const Job& job, int64_t unit) {
  const Divider::Result in_row = job.row_units.Divide(unit);
  const auto slice = Element<Slice>(job.slices, in_row.quotient);
  double sum = 0;
  double factor = 1;
  for (int64_t t = 0; t < slice.rows; ++t) {
    const Address row = RowAt(job, slice.env, Wrap(slice.position + t, gather.capacity));
    sum += factor * ToDouble(LoadBits(row + in_row.remainder * job.width, job.width), job.dtype);
    factor *= gather.gamma;
  }
  if (job.dtype == DType::kFloat64) {
    At<double>(job.rows + unit * sizeof(double)) = sum;
  } else {
    At<float>(job.rows + unit * sizeof(float)) = static_cast<float>(sum);
  }
}

RR_DEVICE void RunThread(const GatherArguments& gather, Thread thread) {
  const Job job = FindJob(gather.jobs, thread.block);
  const int64_t first = thread.FirstUnit(job.first_block);
  if (job.sums) return VisitUnits(first, job.units, [&](int64_t unit) { SumRewards(gather, job, unit); });
  MoveUnits(first, job.units, job.width,
            [&](int64_t unit) { return Move{FindSource(gather, job, unit), job.rows + unit * job.width}; });
}

}  // namespace replayring::cuda
