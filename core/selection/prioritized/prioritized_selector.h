#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/divider.h"
#include "core/device/executor.h"
#include "core/selection/prioritized/priority_tree.h"
#include "core/selection/selector.h"
#include "replayring/table.h"

namespace replayring {

// Each stored row has a leaf with its weight, priority^alpha, which is negative unless the row is an eligible start.
class PriorityIndex final : public SamplerIndex {
 public:
  static absl::StatusOr<std::unique_ptr<PriorityIndex>> Create(const Table& table, const Sampler& sampler,
                                                               const EpisodeIndex& episodes, Executor& executor);
  static int64_t Bytes(const Table& table);

  PriorityIndex(const Table& table, const Sampler& sampler, const EpisodeIndex& episodes, Executor& executor,
                PriorityTree tree);

  void BeginCall() override;
  void Add(const NewRows& rows) override;
  void Interrupt(int64_t env) override;
  void Clear() override;
  bool Has(int64_t /*count*/) override { return Fresh().sum > 0; }
  std::pair<double, double> Weigh() override { return {Fresh().sum, Fresh().least}; }
  void Select(Random& random, Selection& selection) override;

  void Settle() override { Fresh(); }

  // A row's state is its weight, or NaN if that has been forgotten.
  void SaveRows(int64_t env, int64_t first_step, std::span<double> state) override;
  void BeginLoad(const Sampler* saved, int64_t dropped) override;
  void LoadRows(int64_t env, int64_t first_step, std::span<const std::byte> state) override;
  void StartRing(int64_t env) override;
  void EndLoad() override;

  // For a stored step. The work is put off until Settle(), or until the weights are next needed.
  void SetPriority(int64_t env, int64_t step, double priority) { pending_.push_back({LeafOf(env, step), priority}); }

 private:
  struct Ring {
    StartCursor cursor;
    int64_t first = 0;  // No row before it is eligible, or ever will be.
    bool open = false;  // The newest row is not its episode's last.
  };

  struct Change {
    int64_t leaf;
    double priority;
  };

  const PriorityTree::Totals& Fresh();
  int64_t LeafOf(int64_t env, int64_t step) const { return env * stride_.divisor() + capacity_.Divide(step).remainder; }
  void WeighRows(const NewRows& rows, int64_t first_step);
  void Activate(int64_t env, int64_t start);
  void ExpireBelow(int64_t env, int64_t end);

  const StartRule rule_;
  const double alpha_;
  const Divider capacity_;
  const Divider stride_;  // From one ring's leaves to the next one's.
  const EpisodeIndex& episodes_;
  Executor& executor_;
  PriorityTree tree_;
  std::vector<Change> pending_;
  std::vector<Ring> rings_;
  double default_weight_ = 1;
  const Prioritized* saved_ = nullptr;  // While weights are loaded.
};

}  // namespace replayring
