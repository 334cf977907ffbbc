#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <vector>

#include "core/base/mutex.h"
#include "core/request/steps.h"
#include "core/selection/selector.h"
#include "replayring/table.h"

namespace replayring {

// The slices that have not been handed out. It drops those that are overwritten; to block is the Gate's job.
class QueueIndex final : public SamplerIndex {
 public:
  static int64_t WorstCaseBytes(const Table& table, const Sampler& sampler);

  QueueIndex(const Table& table, const Sampler& sampler, const EpisodeIndex& episodes)
      : rule_(StartRule::Of(sampler)), capacity_(table.capacity), episodes_(episodes), rings_(table.num_envs) {}

  void BeginCall() override { CatchUpWithClock(); }
  void Add(const NewRows& rows) override;
  void Interrupt(int64_t env) override;
  void Clear() override;
  bool Has(int64_t count) override { return size() >= count; }
  std::pair<double, double> Weigh() override { return {size(), size()}; }  // Each slice is certain.
  std::vector<float> Ages(int64_t count) const override;
  void Select(Random& random, Selection& selection) override;

  // A row's state is the serial number of the queued slice that it starts, or else 0. What is queued of a ring is
  // always its newest slices, so a queue with other settings can go on from the oldest of them. A new queue gets all.
  void SaveRows(int64_t env, int64_t first_step, std::span<double> state) override;
  void BeginLoad(const Sampler* saved, int64_t dropped) override;
  void LoadRows(int64_t env, int64_t first_step, std::span<const std::byte> state) override;
  void StartRing(int64_t env) override;
  void EndLoad() override;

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
    // From 1, in the order of the queue. It follows a clock of microseconds, and so also says when the slice came.
    int64_t serial;
  };
  struct Ring {
    StartCursor cursor;
    std::deque<std::list<Slice>::iterator> queued;
    int64_t cleared_below = 0;  // The starts below it have lost a row to Clear(). They don't count as dropped.
  };

  int64_t Microseconds() const;
  void CatchUpWithClock() { last_serial_ = std::max(last_serial_, Microseconds()); }
  bool Overwrites(int64_t env, int64_t rows, int64_t start) const;
  void Push(int64_t env, int64_t start);
  // The place in the queue of a slice that is being loaded, or 0 if it had been handed out.
  int64_t SavedSerial(int64_t env, int64_t start) const;
  void PopOldestOf(int64_t env);

  const StartRule rule_;
  const int64_t capacity_;
  const EpisodeIndex& episodes_;
  std::list<Slice> order_;
  std::vector<Ring> rings_;
  int64_t dropped_ = 0;
  bool ever_read_ = false;
  const Clock::time_point created_ = Clock::now();
  int64_t last_serial_ = 0;

  // While it is loaded: the slices that each ring had queued, oldest last. Empty for a new queue.
  bool loading_ = false;
  std::vector<std::vector<Slice>> saved_;
};

}  // namespace replayring
