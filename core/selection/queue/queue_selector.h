#pragma once

#include <optional>

#include "core/base/mutex.h"
#include "core/selection/queue/saved_places.h"
#include "core/selection/queue/slice_queue.h"
#include "core/selection/selector.h"

namespace replayring {

std::unique_ptr<Selector> MakeQueueSelector(const Sampler& sampler, const SelectorContext& context);

// Hands out each slice once, in the order in which they became eligible. A slice counts as handed out only once its
// learner has confirmed it.
class QueueSelector final : public Selector {
 public:
  QueueSelector(const Sampler& sampler, const SelectorContext& context);

  void BeginCall() noexcept override { last_serial_ = std::max(last_serial_, Microseconds()); }
  void Add(const NewRows& rows) noexcept override;
  void Interrupt(int64_t env, const RingExtent& before) noexcept override;
  void Clear() noexcept override;

  bool protects_rows() const override { return blocks_; }
  bool Protects(int64_t env, int64_t rows) const noexcept override;
  absl::Status CheckAppend(const Steps& steps) const override;

  Supply Count(const StartRule& rule) noexcept override;
  void Select(const StartRule& rule, Random& random, Selection& selection) override;
  void Confirm(const NamedSlices& slices) noexcept override;
  void TakeBack(const NamedSlices& slices) noexcept override;
  std::vector<float> Ages(int64_t count) const override;
  int64_t dropped() const override { return dropped_; }

  // SavedPlaces says what a row's state is. A queue that is new gets all slices.
  void BeginSave() noexcept override;
  void SaveRows(int64_t env, int64_t first_step, std::span<double> state) override;
  void BeginLoad(const Sampler* saved, int64_t dropped) override;
  void LoadRows(int64_t env, int64_t first_step, std::span<const double> state) override;
  void StartRing(int64_t env) override;
  void EndLoad() override;

 private:
  struct Ring {
    StartCursor cursor;
    int64_t cleared_below = 0;  // The starts below it have lost a row to Clear(). They don't count as dropped.
  };

  // A ring at the last BeginSave().
  struct Unsaved {
    SliceQueue::Range slices;
    int64_t not_reached_from;
  };

  int64_t Microseconds() const;
  // Whether `rows` more rows of `env` would overwrite the slice at `start`, or the `history` rows before it.
  bool Overwrites(int64_t env, int64_t rows, int64_t start) const;
  void Push(int64_t env, int64_t start);

  const Table& table_;
  const Sampler& sampler_;
  const StartRule rule_;
  const bool blocks_;
  const EpisodeIndex& episodes_;
  SliceQueue queue_;
  std::span<Ring> rings_;
  int64_t dropped_ = 0;
  // Serial numbers follow a clock of microseconds, and so also say when each slice came.
  const Clock::time_point created_ = Clock::now();
  int64_t last_serial_ = 0;

  // The state that a confirmed slice gets. Each save raises it, and so knows what was confirmed after it began.
  int64_t confirmed_state_ = SliceQueue::kDelivered + 1;
  std::span<Unsaved> unsaved_;
  bool loading_ = false;
  std::optional<SavedPlaces> saved_;
};

}  // namespace replayring
