#include "core/table/limiter.h"

#include <algorithm>
#include <cmath>

#include "core/base/status.h"
#include "core/request/choices.h"

namespace replayring {

double Limiter::Balance(const SamplesPerInsert& settings) const {
  return settings.ratio * static_cast<double>(std::max<int64_t>(0, counts_.inserted - min_steps_)) -
         static_cast<double>(counts_.sampled);
}

std::optional<double> Limiter::credit() const {
  return settings_ ? std::optional(Balance(*settings_) + settings_->tolerance) : std::nullopt;
}

std::string Limiter::WhyAppendsWait() const {
  const SamplesPerInsert settings = settings_.value_or(SamplesPerInsert());
  return fmt::format("the limiter holds appends until {:.0f} more {} are sampled",
                     std::ceil(Balance(settings) - settings.tolerance), WordFor(settings.unit));
}

std::string Limiter::WhyDrawsWait() const {
  const double earning = std::ceil(-credit().value_or(0) / settings_.value_or(SamplesPerInsert()).ratio);
  return fmt::format("the limiter needs inserts: it holds samples until {:.0f} more steps are appended",
                     earning + static_cast<double>(std::max<int64_t>(0, min_steps_ - counts_.inserted)));
}

void Limiter::CountDraw(const Demand& demand, int64_t slices) {
  const bool by_steps = settings_ && settings_->unit == SampleUnit::kSteps;
  counts_.sampled = SizeSum(counts_.sampled, slices * (by_steps ? demand.steps() : 1));
}

void Limiter::Restore(const Counts& counts, const Table& saved, int64_t stored_steps) {
  const bool alike = saved.limiter && settings_ && saved.limiter->ratio == settings_->ratio &&
                     saved.limiter->unit == settings_->unit && saved.min_steps == min_steps_;
  counts_ = alike ? counts : Counts{std::min(stored_steps, min_steps_), 0};
}

}  // namespace replayring
