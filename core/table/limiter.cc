#include "core/table/limiter.h"

#include <algorithm>
#include <cmath>

#include "core/base/status.h"
#include "core/request/choices.h"

namespace replayring {

double Limiter::Balance(const SamplesPerInsert& settings, int64_t more_steps) const {
  return settings.ratio * static_cast<double>(std::max<int64_t>(0, counts_.inserted + more_steps - min_steps_)) -
         static_cast<double>(counts_.sampled);
}

std::optional<double> Limiter::credit() const {
  return settings_ ? std::optional(Balance(*settings_, 0) + settings_->tolerance) : std::nullopt;
}

std::string Limiter::WhyAppendsWait() const {
  const SamplesPerInsert settings = settings_.value_or(SamplesPerInsert());
  return fmt::format("the limiter holds appends until {:.0f} more {} are sampled",
                     std::ceil(Balance(settings, copying_) - settings.tolerance), WordFor(settings.unit));
}

std::string Limiter::WhyDrawsWait() const {
  const double earning = std::ceil(-credit().value_or(0) / settings_.value_or(SamplesPerInsert()).ratio);
  return fmt::format("the limiter needs inserts: it holds samples until {:.0f} more steps are appended",
                     earning + static_cast<double>(std::max<int64_t>(0, min_steps_ - counts_.inserted)));
}

void Limiter::EndAppend(int64_t steps, bool stored) {
  copying_ -= steps;
  if (stored) counts_.inserted += steps;
}

Limiter::Charge Limiter::BeginDraw(const Demand& demand, int64_t slices) {
  const bool by_steps = settings_ && settings_->unit == SampleUnit::kSteps;
  const int64_t units = SizeSum(counts_.sampled, slices * (by_steps ? demand.steps() : 1)) - counts_.sampled;
  counts_.sampled += units;
  undelivered_ += units;
  return {units, resets_};
}

void Limiter::EndDraw(const Charge& charge, bool delivered) {
  if (charge.resets != resets_) return;
  undelivered_ -= charge.units;
  if (!delivered) counts_.sampled -= charge.units;
}

void Limiter::Reset() {
  counts_ = {};
  undelivered_ = 0;
  ++resets_;
}

void Limiter::Restore(const Counts& counts, const Table& saved, int64_t stored_steps) {
  const bool alike = saved.limiter && settings_ && saved.limiter->ratio == settings_->ratio &&
                     saved.limiter->unit == settings_->unit && saved.min_steps == min_steps_;
  counts_ = alike ? counts : Counts{std::min(stored_steps, min_steps_), 0};
}

}  // namespace replayring
