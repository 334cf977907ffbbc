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

  explicit Limiter(const Table& table) : settings_(table.limiter), min_steps_(table.min_steps) {}

  // How many more units may be sampled before draws are held. It is negative while they are.
  std::optional<double> credit() const;
  bool HoldsAppends() const { return settings_ && Balance(*settings_) > settings_->tolerance; }
  bool HoldsDraws() const { return credit().value_or(0) < 0; }
  std::string WhyAppendsWait() const;
  std::string WhyDrawsWait() const;

  void CountAppend(int64_t steps) { counts_.inserted += steps; }
  void CountDraw(const Demand& demand, int64_t slices);
  void Reset() { counts_ = {}; }

  const Counts& counts() const { return counts_; }
  // They were counted for `saved`. Under another ratio, unit or min_steps, the balance starts at zero.
  void Restore(const Counts& counts, const Table& saved, int64_t stored_steps);

 private:
  double Balance(const SamplesPerInsert& settings) const;

  const std::optional<SamplesPerInsert> settings_;
  const int64_t min_steps_;
  Counts counts_;
};

}  // namespace replayring
