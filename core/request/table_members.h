// Binds the structs of a table's settings to their messages in replay.proto. member.h explains the form.
#pragma once

#include "core/request/member.h"
#include "replayring/table.h"

namespace replayring {

constexpr void ForEachMember(Type<Field> /*type*/, auto visit) {
  visit(RR_REQUIRED(name));
  visit(RR_REQUIRED(dtype));
  visit(RR_MEMBER(shape));
}

constexpr void ForEachMember(Type<Prioritized> /*type*/, auto visit) {
  visit(RR_MEMBER(length));
  visit(RR_MEMBER(n_step));
  visit(RR_MEMBER(boundary));
  visit(RR_MEMBER(period));
  visit(RR_MEMBER(history));
  visit(RR_MEMBER(alpha));
}

constexpr void ForEachMember(Type<Queue> /*type*/, auto visit) {
  visit(RR_REQUIRED(length));
  visit(RR_REQUIRED(period));
  visit(RR_MEMBER(boundary));
  visit(RR_MEMBER(history));
  visit(RR_MEMBER(on_full));
}

constexpr void ForEachMember(Type<Sampler> /*type*/, auto visit) {
  visit(RR_REQUIRED(name));
  visit(RR_ALTERNATIVE(kind, Prioritized, prioritized));
  visit(RR_ALTERNATIVE(kind, Queue, queue));
}

constexpr void ForEachMember(Type<SamplesPerInsert> /*type*/, auto visit) {
  visit(RR_REQUIRED(ratio));
  visit(RR_MEMBER(unit));
  visit(RR_REQUIRED(tolerance));
}

constexpr void ForEachMember(Type<Table> /*type*/, auto visit) {
  visit(RR_REQUIRED(name));
  visit(RR_REQUIRED(fields));
  visit(RR_REQUIRED(num_envs));
  visit(RR_REQUIRED(capacity));
  visit(RR_MEMBER(device));
  visit(RR_MEMBER(min_steps));
  visit(RR_MEMBER(samplers));
  visit(RR_MEMBER(limiter));
}

}  // namespace replayring
