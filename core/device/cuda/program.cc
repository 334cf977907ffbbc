#include "core/device/cuda/program.h"

#include <bit>

#include "core/base/sizes.h"
#include "core/base/status.h"

namespace replayring {

absl::StatusOr<Program> Program::Create(Gpu& gpu, int64_t jobs, int64_t list_bytes) {
  constexpr int64_t kMostLists = 8;
  Program program;
  program.room_ = SizeSum(jobs * int64_t{sizeof(cuda::Job)} + kMostLists * cuda::kWidestUnit, list_bytes);
  RR_ASSIGN_OR_RETURN(program.device_, gpu.staging().Acquire(program.room_));
  RR_ASSIGN_OR_RETURN(program.host_, gpu.pinned().Acquire(program.room_));
  program.jobs_ = program.AddList<cuda::Job>(jobs).items;
  return program;
}

int64_t Program::Take(int64_t bytes) {
  const int64_t offset = std::exchange(used_, RoundUp(used_ + bytes, cuda::kWidestUnit));
  RR_CHECK(used_ <= room_);
  return offset;
}

cuda::Job& Program::AddJob(const ColumnView& column, const std::byte* rows, int64_t count, int widest) {
  RR_CHECK(job_count_ < std::ssize(jobs_));
  cuda::Job& job = jobs_[job_count_++] = {};
  job.ring = AddressOf(column.base);
  job.env_stride = column.env_stride;
  job.row_bytes = column.row_bytes;
  job.rows = AddressOf(rows);
  job.width = 1 << std::countr_zero(job.ring | job.env_stride | job.row_bytes | job.rows | widest);
  job.row_units = Divider(job.row_bytes / job.width);
  job.units = count * job.row_units.divisor();
  job.first_block = std::exchange(blocks_, blocks_ + DivideUp(job.units, cuda::kUnitsPerBlock));
  return job;
}

absl::StatusOr<Event> Program::Run(GpuStream stream, cuda::Kernel kernel, const void* arguments) {
  Gpu& gpu = device_->gpu();
  RR_RETURN_IF_ERROR(gpu.Copy(stream, Gpu::Direction::kToGpu, device_->data(), host_->data(), used_));
  const absl::Status launched = gpu.Launch(stream, kernel, blocks_, arguments);
  RR_ASSIGN_OR_RETURN(Event done, gpu.Record(stream));
  host_->set_ready(done);
  device_->set_ready(done);
  RR_RETURN_IF_ERROR(launched);
  return done;
}

}  // namespace replayring
