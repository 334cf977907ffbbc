// Copies new steps into the rings.
#pragma once

#include "core/device/cuda/kernels/units.h"

namespace replayring::cuda {

RR_DEVICE AppendRun FindRun(const AppendArguments& append, int64_t row) {
  // No run is empty, so this is the last that could hold the row. With a row for each environment, it does.
  const int64_t latest = row < append.run_count ? row : append.run_count - 1;
  const auto starts_by = [&](int64_t i) { return Element<AppendRun>(append.runs, i).first_row <= row; };
  return Element<AppendRun>(append.runs, starts_by(latest) ? latest : FindLast(latest, starts_by));
}

RR_DEVICE void RunThread(const AppendArguments& append, Thread thread) {
  const Job job = FindJob(append.jobs, thread.block);
  MoveUnits(thread.FirstUnit(job.first_block), job.units, job.width, [&](int64_t unit) {
    const Divider::Result in_row = job.row_units.Divide(unit);
    const AppendRun run = FindRun(append, in_row.quotient);
    const int64_t t = in_row.quotient - run.first_row;
    if (t < 0 || t >= run.rows) return Move{};
    return Move{job.rows + unit * job.width, RowAt(job, run.env, run.position + t) + in_row.remainder * job.width};
  });
}

}  // namespace replayring::cuda
