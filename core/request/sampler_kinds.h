// All that requests need to know about each kind of sampler. A new kind adds its overloads to sampler_kinds.cc, and
// the compiler says which ones are missing.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "core/request/start_rule.h"
#include "replayring/samplers.h"

namespace replayring {

namespace v1 {
class Sampler;
}  // namespace v1

struct SamplerTraits {
  StartRule starts;
  bool has_priorities = false;  // Writers and learners may give it priorities.
  bool is_queue = false;        // A draw takes its slices away, and may get fewer than it asked for.
  bool blocks_appends = false;  // An append waits rather than overwrite a slice that has not been drawn.
};

SamplerTraits TraitsOf(const Sampler& sampler);

// Checks what only this kind of sampler has. It must pass before TraitsOf is called.
absl::Status CheckOwnSettings(const Sampler& sampler);

// Rewrites an encoded sampler to list exactly the settings that apply to it. Samplers that behave alike are then equal.
void KeepEffectiveSettings(v1::Sampler& message);

}  // namespace replayring
