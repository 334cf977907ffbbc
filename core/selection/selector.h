// The seam for a new sampler. CONTRIBUTING.md has an example.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/base/random.h"
#include "core/index/episode_index.h"
#include "core/request/query.h"
#include "core/request/start_rule.h"
#include "core/request/steps.h"
#include "core/storage/storage.h"

namespace replayring {

// The starts chosen for one batch.
struct Selection {
  std::span<int64_t> envs;  // A queue may shorten these two.
  std::span<int64_t> starts;
  std::span<double> probabilities;    // They are written only if `probability` stays 0.
  std::span<uint8_t> summaries = {};  // A selector that knows a slice's summary (see kNoSummary) may put it here.
  double probability = 0;             // Of every start, if they all have the same.
  double least_probability = 0;       // Among all starts that could have been drawn.
};

// Chooses the starts of batches. A table has one for uniform draws, and one for each of its named samplers.
//
// It follows the table's EpisodeIndex, and hears of each change after that index has had it. The table's lock is held
// during every call. The calls that are noexcept are part of a commit, and so must not allocate: reserve what they need
// in the arena.
class Selector {
 public:
  // The newest rows of a ring.
  struct NewRows {
    int64_t env;
    const RingExtent& before;        // The ring as it was without them.
    std::span<const uint8_t> flags;  // They are zero, but for an episode's last row.
    const std::byte* priorities;     // Unaligned doubles, or null. NaN stands for none.
  };

  struct Priority {
    int64_t env;
    int64_t step;  // A stored one.
    double value;
  };

  // What a draw would choose from.
  struct Supply {
    double total = 0;  // The sum of the starts' weights. For a queue, it is the number of slices.
    double least = 0;  // The least positive weight.
  };

  virtual ~Selector() = default;

  // Following the table.

  // Comes before the rows of each of a writer's calls.
  virtual void BeginCall() noexcept {}
  virtual void Add(const NewRows& rows) noexcept = 0;
  // The ring's open episode has ended with its newest row.
  virtual void Interrupt(int64_t env, const RingExtent& before) noexcept = 0;
  virtual void Clear() noexcept = 0;
  // It may put the work off until FinishUpdates(), or until the weights are next needed.
  virtual void SetPriorities(std::vector<Priority>&& /*priorities*/) noexcept {}
  virtual void FinishUpdates() noexcept {}

  // Vetoing an overwrite. The other two are asked only if the first is true.

  virtual bool protects_rows() const { return false; }
  // Whether `rows` more rows of `env` would overwrite some that it still needs. The append then waits.
  virtual bool Protects(int64_t /*env*/, int64_t /*rows*/) const noexcept { return false; }
  // An error for steps that no amount of waiting would let in.
  virtual absl::Status CheckAppend(const Steps& /*steps*/) const { return absl::OkStatus(); }

  // Drawing. A named sampler is always given its own rule.

  virtual Supply Count(const StartRule& rule) noexcept = 0;
  // There is a positive supply. If it throws, it must have consumed nothing.
  virtual void Select(const StartRule& rule, Random& random, Selection& selection) = 0;
  // One of these two follows each Select(): the learner has the slices, or it never got them.
  virtual void Confirm(const NamedSlices& /*slices*/) noexcept {}
  virtual void TakeBack(const NamedSlices& /*slices*/) noexcept {}
  // For how many seconds each of the next `count` slices of a queue has waited.
  virtual std::vector<float> Ages(int64_t /*count*/) const { return {}; }
  // How many slices were overwritten before they could be handed out.
  virtual int64_t dropped() const { return 0; }

  // Saving and loading, for a sampler that knows more than the stored flags say. It saves one number for each row.

  // A checkpoint is of this instant. SaveRows() follows for each ring's rows, oldest first, while the table goes on
  // changing. A row may have been overwritten or cleared by then, but no newer row has taken its position in the ring.
  virtual void BeginSave() noexcept {}
  virtual void SaveRows(int64_t /*env*/, int64_t /*first_step*/, std::span<double> state) {
    std::ranges::fill(state, 0);
  }
  // `saved` is what the sampler was configured as, and outlives the load. If it is null, the sampler is a new one, and
  // there is no LoadRows(). Each ring is empty, and its `oldest` is the first step that it will get.
  virtual void BeginLoad(const Sampler* /*saved*/, int64_t /*dropped*/) {}
  // Comes before Add() for the same rows. Rows that no longer fit the table come here too, but never to Add().
  virtual void LoadRows(int64_t /*env*/, int64_t /*first_step*/, std::span<const double> /*state*/) {}
  // Comes before a ring's first Add(), once the ring knows where its open episode began.
  virtual void StartRing(int64_t /*env*/) {}
  virtual void EndLoad() {}
};

// What a selector is made from. The references outlive it.
struct SelectorContext {
  const Table& table;
  const EpisodeIndex& episodes;
  const Storage& storage;  // For a sampler that goes by the values of a field. Add() comes after the rows are written.
  Executor& executor;
  Arena& arena;
};

// Returns null for a sampler that is not of its kind.
using SelectorFactory = std::unique_ptr<Selector> (*)(const Sampler&, const SelectorContext&);

}  // namespace replayring
