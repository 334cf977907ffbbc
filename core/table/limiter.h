#pragma once

#include <cstdint>
#include <optional>

#include "core/table/demand.h"
#include "replayring/table.h"

namespace replayring {

// The balance of a table's SamplesPerInsert. Without one, it holds nothing. Not thread-safe.
class Limiter {
 public:
  // Since the last Reset(). The balance is worked out from these, so rounding cannot build up.
  struct Counts {
    int64_t inserted = 0;
    int64_t sampled = 0;
  };

  // What one draw has been charged, until its learner has the batch.
  struct Charge {
    int64_t units = 0;
    int64_t resets = 0;  // A Reset() since then has already forgiven it.
  };

  explicit Limiter(const Table& table) : settings_(table.limiter), min_steps_(table.min_steps) {}

  // How many more units may be sampled before draws are held. It is negative while they are.
  std::optional<double> credit() const;
  bool HoldsAppends() const { return settings_ && Balance(*settings_, copying_) > settings_->tolerance; }
  bool HoldsDraws() const { return credit().value_or(0) < 0; }
  std::string WhyAppendsWait() const;
  std::string WhyDrawsWait() const;

  // An append's steps count against other appends while they are copied, and earn draws once they are stored.
  void BeginAppend(int64_t steps) { copying_ += steps; }
  void EndAppend(int64_t steps, bool stored);
  Charge BeginDraw(const Demand& demand, int64_t slices);
  // A batch that never reached its learner is refunded.
  void EndDraw(const Charge& charge, bool delivered);
  void Reset();

  // Without the draws that have not ended.
  Counts counts() const { return {counts_.inserted, counts_.sampled - undelivered_}; }
  // They were counted for `saved`. Under another ratio, unit or min_steps, the balance starts at zero.
  void Restore(const Counts& counts, const Table& saved, int64_t stored_steps);

 private:
  double Balance(const SamplesPerInsert& settings, int64_t more_steps) const;

  const std::optional<SamplesPerInsert> settings_;
  const int64_t min_steps_;
  Counts counts_;
  int64_t copying_ = 0;
  int64_t undelivered_ = 0;
  int64_t resets_ = 0;
};

}  // namespace replayring
