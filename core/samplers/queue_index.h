#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <vector>

#include "core/samplers/sampler_index.h"
#include "core/steps.h"
#include "replayring/table.h"

namespace replayring {

// The slices that have not been handed out. It drops those that are overwritten; to block is the Gate's job.
class QueueIndex final : public SamplerIndex {
 public:
  static int64_t WorstCaseBytes(const Table& table, const Sampler& sampler);

  QueueIndex(const Table& table, const Sampler& sampler, const EpisodeIndex& episodes)
      : rule_(StartRule::Of(sampler)), capacity_(table.capacity), episodes_(episodes), rings_(table.num_envs) {}

  void Add(const NewRows& rows) override;
  void Interrupt(int64_t env) override;
  void Clear() override;
  bool Has(int64_t count) override { return size() >= count; }
  void Select(Random& random, Selection& selection) override;

  int64_t size() const { return std::ssize(order_); }
  int64_t dropped() const override { return dropped_; }
  bool ever_read() const { return ever_read_; }

  // Whether `rows` more rows of `env` would overwrite a queued slice, or the `history` rows before it.
  bool IsFull(int64_t env, int64_t rows) const {
    return !rings_[env].queued.empty() && Overwrites(env, rows, rings_[env].queued.front()->start);
  }
  // Whether `steps` would do that to a slice that they themselves complete.
  bool OverwritesOwnSlices(const Steps& steps) const;

 private:
  struct Slice {
    int64_t env;
    int64_t start;
  };
  struct Ring {
    StartCursor cursor;
    std::deque<std::list<Slice>::iterator> queued;
    int64_t cleared_below = 0;  // The starts below it have lost a row to Clear(). They don't count as dropped.
  };

  bool Overwrites(int64_t env, int64_t rows, int64_t start) const;
  void Push(int64_t env, int64_t start);
  void PopOldestOf(int64_t env);

  const StartRule rule_;
  const int64_t capacity_;
  const EpisodeIndex& episodes_;
  std::list<Slice> order_;
  std::vector<Ring> rings_;
  int64_t dropped_ = 0;
  bool ever_read_ = false;
};

}  // namespace replayring
