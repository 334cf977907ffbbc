// The copies between rings and batches, described without reference to episodes, samplers or transports.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "core/base/divider.h"
#include "core/device/executor.h"
#include "replayring/array.h"

namespace replayring {

// Gives the kernels the rows of a column that doesn't keep them as plain bytes. Thread-safe.
class RowReader {
 public:
  virtual ~RowReader() = default;
  // Writes `rows` consecutive rows to `out`. They don't wrap around the end of the ring, and there may be none.
  virtual void ReadRows(int64_t env, int64_t position, int64_t rows, std::byte* out) const noexcept = 0;
};

// One field of all rings, as the kernels see it. Step s lies at position s % capacity, where a plan's `capacity` counts
// a ring's spare rows too. A dense column is laid out as [env, capacity, row], and any other has a `reader` instead.
struct ColumnView {
  std::byte* base;
  int64_t env_stride;
  int64_t row_bytes;
  const RowReader* reader = nullptr;

  bool dense() const { return reader == nullptr; }
  // Only for a dense column.
  std::byte* Row(int64_t env, int64_t position) const { return base + env * env_stride + position * row_bytes; }

  void ReadRows(int64_t env, int64_t position, int64_t rows, std::byte* out) const {
    if (!dense()) return reader->ReadRows(env, position, rows, out);
    std::memcpy(out, Row(env, position), rows * row_bytes);
  }
};

// Copies some fields of some slices.
struct GatherPlan {
  // Row t of slice b goes to out + b * slice_stride + t * step_stride.
  struct Copy {
    ColumnView from;
    std::byte* out;
    int64_t slice_stride;
    int64_t step_stride;
  };
  // A copy in which each row comes after the frames - 1 before it. Where its episode has fewer, the first row is
  // repeated, or zeros stand in.
  struct Stack {
    Copy copy;
    int64_t frames;
    bool repeat;
  };

  int64_t capacity = 0;
  int64_t length = 0;
  std::span<const int64_t> envs = {};
  std::span<const int64_t> starts = {};
  std::span<const int32_t> valid_rows = {};  // Of each slice; the rest become zeros. Empty if all rows are valid.
  std::vector<Copy> copies = {};
  std::vector<Stack> stacks = {};
  ColumnView flags = {};  // Needed for stacks and transitions.
  // If given, the flags are copied too. They are always on the host.
  std::optional<Copy> flags_copy = {};
  // If given, each slice's summary is worked out here, unless it is known already. The flags are then copied only for
  // slices that have none. It needs a length of kSummarizeFrom or more.
  std::span<uint8_t> summaries = {};
  // If given, they get copies of `envs` and `starts`.
  int64_t* out_envs = nullptr;
  int64_t* out_starts = nullptr;
  bool time_major = false;  // A GPU goes by this and not by the strides: its outputs are contiguous.
};

// Works out where each slice of a gather of length 1 leads as a transition: n_step on, or to its episode's last row.
struct TransitionPlan {
  // A field whose discounted sum over each transition is wanted.
  struct Reward {
    ColumnView from;
    DType dtype;
    std::byte* out;  // float64 if the field is, and otherwise float32.
  };

  int64_t* next_starts = nullptr;  // A later gather may use these as its starts.

  int64_t n_step = 0;
  double gamma = 0;
  std::vector<Reward> rewards = {};
  float* out_discounts = nullptr;
  int32_t* out_rows = nullptr;
  // If given, the CPU's kernel sets it on meeting an episode's final row with a reward, which no transition includes.
  bool* out_met_final_reward = nullptr;
};

// All the work of one batch, which a device does in one pass. The gathers have equally many slices, of one length.
struct DrawPlan {
  std::vector<GatherPlan> gathers;
  std::optional<TransitionPlan> transitions = {};  // It is for the first gather's slices, and comes before the gathers.
};

struct ScatterPlan {
  struct Copy {
    const std::byte* in;  // Contiguous rows.
    ColumnView to;
    DType dtype;
  };
  // Where runs overlap, they take effect in the order of `first_row`.
  struct Run {
    int64_t env;
    int64_t step;
    int64_t rows;
    int64_t first_row;
  };

  int64_t capacity = 0;
  int64_t length = 0;  // The rows of the longest run.
  bool add = false;
  std::vector<Run> runs = {};
  std::vector<Copy> copies = {};

  // Brings the runs that overlap together, in the order of their effect. Returns where each such cluster begins, and
  // then the end.
  std::vector<int64_t> SortIntoClusters();
};

struct AppendPlan {
  struct Copy {
    const std::byte* in;  // Contiguous rows.
    ColumnView to;
  };
  // Rows that neither wrap around nor overlap another run.
  struct Run {
    int32_t env;
    int32_t position;
    int32_t first_row;
    int32_t rows;
  };

  std::vector<Run> runs;
  std::vector<Copy> copies;

  // For up to `capacity` input rows that become the steps from `step` on: two runs, if they wrap around.
  void AddRuns(int64_t env, int64_t step, int64_t first_row, int64_t rows, const Divider& capacity) {
    const auto add = [&](int64_t position, int64_t from_row, int64_t count) {
      if (count == 0) return;
      runs.push_back({static_cast<int32_t>(env), static_cast<int32_t>(position), static_cast<int32_t>(from_row),
                      static_cast<int32_t>(count)});
    };
    const int64_t position = capacity.Divide(step).remainder;
    const int64_t unwrapped = std::min(rows, capacity.divisor() - position);
    add(position, first_row, unwrapped);
    add(0, first_row + unwrapped, rows - unwrapped);
  }
};

// Works out the next starts, the rows and the discounts of transitions [begin, end), from the flags alone.
void FindTransitionEnds(const GatherPlan& now, const TransitionPlan& plan, int64_t begin, int64_t end);

// The CPU's kernels.
void RunGather(const GatherPlan& plan, Executor& executor);
void RunDraw(const DrawPlan& plan, Executor& executor);
// Reorders the runs.
void RunScatter(ScatterPlan& plan, Executor& executor);
void RunAppend(const AppendPlan& plan, Executor& executor);

}  // namespace replayring
