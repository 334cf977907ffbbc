// The answer to a query, as every transport carries it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "core/batch/delivery.h"
#include "replayring/array.h"

namespace replayring {

struct BatchData {
  Arrays fields;
  Array flags;  // uint8 [B, T] or [T, B], of StepFlag bits; [B, 0] for transitions.
  Array envs;
  Array starts;
  Array probabilities;
  Array rows;  // int32 [B]: how many rows of each slice are not padding. Empty if none can be.
  int64_t length = 0;
  bool time_major = false;
  uint64_t table_id = 0;
  double least_probability = 0;  // Among all starts that could have been drawn.

  Array ids;  // Of a batch from shards, as uint8 [B, sizeof(SliceId)]. Otherwise empty: they follow from the above.

  // Empty but for transitions.
  Arrays next;
  Array discounts;
  bool met_final_reward = false;  // One of them ends on a final row whose reward is not zero.

  // If it is set, `fields` and `next` lie in it. All else is on the host.
  std::shared_ptr<GpuBlock> on_gpu;

  // Null unless the slices came from a queue.
  std::shared_ptr<Delivery> delivery;

  // What most learners never look at is left unwritten, in short form, until Complete() is called.
  struct Shorthand {
    double probability = 0;  // Of every slice, or 0 if `probabilities` is complete.
    Array summaries;         // uint8 [B] (see kNoSummary), or empty if `flags` is complete.
  };
  std::optional<Shorthand> shorthand;

  // Writes out `flags` and `probabilities`.
  void Complete();
};

}  // namespace replayring
