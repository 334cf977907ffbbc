// What a table asks of each of its named samplers.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/base/random.h"
#include "core/index/episode_index.h"
#include "core/request/start_rule.h"

namespace replayring {

// The starts chosen for one batch.
struct Selection {
  std::span<int64_t> envs;  // A queue may shorten these two.
  std::span<int64_t> starts;
  std::span<double> probabilities;  // Written only if `probability` stays 0.
  double probability = 0;           // Of every start, if they have the same.
  double least_probability = 0;     // Among all that could have been drawn.
};

// It follows the table's EpisodeIndex, and is told of each change after that has had it. Not thread-safe.
class SamplerIndex {
 public:
  // The newest rows of a ring.
  struct NewRows {
    int64_t env;
    std::span<const uint8_t> flags;  // As a writer gives them.
    const std::byte* priorities;     // Unaligned doubles, or null. NaN stands for none.
  };

  virtual ~SamplerIndex() = default;

  // Before the rows of each of a writer's calls.
  virtual void BeginCall() {}
  virtual void Add(const NewRows& rows) = 0;
  // The ring's open episode has ended with its newest row.
  virtual void Interrupt(int64_t env) = 0;
  virtual void Clear() = 0;
  // Does now what would otherwise delay the next call.
  virtual void Settle() {}

  // Whether Select would find at least `count` starts.
  virtual bool Has(int64_t count) = 0;
  // The sum of the weights that Select goes by, and the least positive one.
  virtual std::pair<double, double> Weigh() = 0;
  // For how many seconds each of the next `count` slices of a queue has waited.
  virtual std::vector<float> Ages(int64_t /*count*/) const { return {}; }
  virtual void Select(Random& random, Selection& selection) = 0;
  // Slices that were overwritten before they could be handed out.
  virtual int64_t dropped() const { return 0; }

  // For a checkpoint: all that it knows of each of some stored rows, as one number.
  virtual void SaveRows(int64_t env, int64_t first_step, std::span<double> state) = 0;

  // A new index is restored in this order: BeginLoad, LoadRows from the newest to the oldest, for each ring StartRing
  // and then Add with all of its rows, and EndLoad. `saved` is what it was configured as, and outlives the load. If
  // it is null, the index is a new one, and there is no LoadRows.
  virtual void BeginLoad(const Sampler* saved, int64_t dropped) = 0;
  virtual void LoadRows(int64_t env, int64_t first_step, std::span<const std::byte> state) = 0;
  virtual void StartRing(int64_t env) = 0;
  virtual void EndLoad() = 0;
};

}  // namespace replayring
