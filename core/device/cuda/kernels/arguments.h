// What the host hands to the CUDA kernels. Both compilers read this file.
#pragma once

#include <array>
#include <cstdint>

#include "core/base/divider.h"
#include "replayring/dtype.h"

namespace replayring::cuda {

using Address = uint64_t;  // In device memory. 0 is none.

enum class Kernel : uint8_t { kGather, kAppend, kScatter, kConvert };
// In the order of Kernel.
inline constexpr std::array<const char*, 4> kKernelNames = {"Gather", "Append", "Scatter", "Convert"};

// A kernel's work is a flat sequence of units, each one access wide. Neighbouring threads take neighbouring units, so
// accesses coalesce whether a row has one unit or millions.
inline constexpr int kBlockThreads = 256;
inline constexpr int kUnitsPerThread = 4;  // Their loads are in flight together.
inline constexpr int kUnitsPerBlock = kBlockThreads * kUnitsPerThread;
inline constexpr int kWidestUnit = 16;

// One field's share of a launch.
struct Job {
  Address ring;
  int64_t env_stride;
  int64_t row_bytes;
  Address rows;  // The contiguous side: a batch's array, or the values to store.
  int64_t first_block;
  int64_t units;
  Divider row_units;
  int32_t width;  // Bytes in a unit.
  DType dtype;

  // For a gather.
  bool repeat;      // Frames from before an episode are its first row, and not zeros.
  bool sums;        // It adds up each slice's rewards. Its units are then their elements.
  Address slices;   // Of Slice.
  Address history;  // For a stack, uint16 [slices, length]: how many earlier rows each row's episode has.
  Divider frames;
};

struct Jobs {
  Address address;  // Ordered by first_block.
  int64_t count;
};

struct alignas(16) Slice {
  int32_t env;
  int32_t position;
  int32_t rows;  // That are not padding. For a transition's first row, how many rewards it sums.
};

struct GatherArguments {
  Jobs jobs;
  int64_t capacity;
  int64_t length;
  Divider inner_axis;  // The length, or for a time-major batch its size.
  bool time_major;
  double gamma;
};

// Rows that don't wrap around.
struct alignas(16) AppendRun {
  int32_t env;
  int32_t position;
  int32_t first_row;
  int32_t rows;
};

struct AppendArguments {
  Jobs jobs;
  Address runs;  // Ordered by first_row. An input row that is in none of them is skipped.
  int64_t run_count;
};

// Runs that overlap form a cluster, in which they are listed in the order of their effect.
struct ScatterRun {
  int64_t step;
  int64_t first_row;
  int32_t env;
  int32_t position;
  int32_t rows;
  int32_t cluster_begin;
  int32_t cluster_end;
};

struct ScatterArguments {
  Jobs jobs;
  Address runs;
  int64_t capacity;
  Divider length;  // Of the longest run.
  bool add;
};

struct ConvertAxis {
  Divider size;
  int64_t from_stride;
  int64_t to_stride;
};

inline constexpr int kMostAxes = 12;  // A field's, and a batch's three.

struct ConvertArguments {
  Address from;
  Address to;
  Address picks;  // If given, int64s: index i of the first axis is read at picks[i].
  int64_t units;
  int32_t width;  // If the dtypes are the same. Otherwise a unit is an element.
  int32_t rank;
  DType from_dtype;
  DType to_dtype;
  std::array<ConvertAxis, kMostAxes> axes;
};

}  // namespace replayring::cuda
