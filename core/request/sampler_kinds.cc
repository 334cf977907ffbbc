#include "core/request/sampler_kinds.h"

#include <cmath>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/request/schema.h"
#include "replayring/v1/replay.pb.h"

namespace replayring {
namespace {

SamplerTraits TraitsOfKind(const Prioritized& sampler) {
  StartRule starts = sampler.n_step ? StartRule::ForTransitions(*sampler.n_step)
                                    : StartRule{sampler.length.value_or(1), sampler.boundary};
  starts.period = sampler.period;
  starts.history = sampler.history;
  return {.starts = starts, .has_priorities = true};
}

absl::Status CheckKind(const Prioritized& sampler) {
  if (!std::isfinite(sampler.alpha) || sampler.alpha < 0) {
    return InvalidArgument("alpha must be a number from 0 up, got {}", sampler.alpha);
  }
  if (!sampler.n_step) return absl::OkStatus();
  if (sampler.length || sampler.boundary != Boundary::kEpisode) {
    return InvalidArgument("n_step is for transitions, and length and boundary are for slices; give only one kind");
  }
  return CheckRange("n_step", *sampler.n_step, 1, kMaxRows - 1);
}

SamplerTraits TraitsOfKind(const Queue& queue) {
  return {.starts = {queue.length, queue.boundary, queue.period, queue.history},
          .is_queue = true,
          .blocks_appends = queue.on_full == OnFull::kBlock};
}

absl::Status CheckKind(const Queue& /*queue*/) { return absl::OkStatus(); }

}  // namespace

SamplerTraits TraitsOf(const Sampler& sampler) {
  return std::visit([](const auto& kind) { return TraitsOfKind(kind); }, sampler.kind);
}

absl::Status CheckOwnSettings(const Sampler& sampler) {
  return std::visit([](const auto& kind) { return CheckKind(kind); }, sampler.kind);
}

void KeepEffectiveSettings(v1::Sampler& message) {
  if (!message.has_prioritized()) return;
  v1::Prioritized& prioritized = *message.mutable_prioritized();
  if (prioritized.has_n_step()) {
    prioritized.clear_boundary();
  } else if (!prioritized.has_length()) {
    prioritized.set_length(1);
  }
}

}  // namespace replayring
