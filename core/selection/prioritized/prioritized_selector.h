#pragma once

#include <vector>

#include "core/base/divider.h"
#include "core/selection/prioritized/priority_tree.h"
#include "core/selection/selector.h"

namespace replayring {

std::unique_ptr<Selector> MakePrioritizedSelector(const Sampler& sampler, const SelectorContext& context);

// Each stored row has a leaf with its weight, priority^alpha, which is negative unless the row is an eligible start.
class PrioritizedSelector final : public Selector {
 public:
  PrioritizedSelector(const Sampler& sampler, const SelectorContext& context);

  void BeginCall() noexcept override;
  void Add(const NewRows& rows) noexcept override;
  void Interrupt(int64_t env, const RingExtent& before) noexcept override;
  void Clear() noexcept override;
  void SetPriorities(std::vector<Priority>&& priorities) noexcept override;
  void FinishUpdates() noexcept override { Fresh(); }

  Supply Count(const StartRule& /*rule*/) noexcept override { return {Fresh().sum, Fresh().least}; }
  void Select(const StartRule& rule, Random& random, Selection& selection) override;

  // A row's state is its weight.
  void BeginSave() noexcept override;
  void SaveRows(int64_t env, int64_t first_step, std::span<double> state) override;
  void BeginLoad(const Sampler* saved, int64_t dropped) override;
  void LoadRows(int64_t env, int64_t first_step, std::span<const double> state) override;
  void StartRing(int64_t env) override;
  void EndLoad() override;

 private:
  struct Ring {
    StartCursor cursor;
    int64_t first = 0;       // No row before it is eligible, or ever will be.
    int64_t saved_head = 0;  // The ring's head at the last BeginSave().
    bool open = false;       // The newest row is not its episode's last.
  };

  // Applies the priorities that were put off, and brings the tree up to date.
  const PriorityTree::Totals& Fresh();
  int64_t LeafOf(int64_t env, int64_t step) const { return env * stride_.divisor() + capacity_.Divide(step).remainder; }
  void KeepForSave(const NewRows& rows);
  void WeighRows(const NewRows& rows, int64_t first_step);
  void Activate(int64_t env, int64_t start);
  void ExpireBelow(int64_t env, int64_t end);

  const StartRule rule_;
  const double alpha_;
  const Divider capacity_;
  const int64_t spare_;
  const Divider stride_;  // From one ring's leaves to the next one's.
  const EpisodeIndex& episodes_;
  Executor& executor_;
  PriorityTree tree_;
  std::span<Ring> rings_;
  // For each ring, the weights of its spare rows, if a checkpoint may want them. Their leaves have gone to newer rows.
  std::span<double> overwritten_;
  std::vector<Priority> put_off_;
  double default_weight_ = 1;
  const Prioritized* saved_ = nullptr;  // It is set while weights are loaded.
};

}  // namespace replayring
