#include "core/table/contents.h"

#include "core/base/status.h"
#include "core/request/step_flags.h"

namespace replayring {

TableContents::TableContents(const Table& table, const Registry& registry, Executor& executor, Arena& arena)
    : storage_(table, registry.columns, arena),
      episodes_(table.num_envs, table.capacity, arena),
      uniform_(std::make_unique<UniformSelector>(storage_.shape(), episodes_, executor, arena)) {
  for (const Sampler& sampler : table.samplers) {
    std::unique_ptr<Selector> selector;
    for (size_t i = 0; selector == nullptr; ++i) {
      RR_CHECK(i < registry.selectors.size());
      selector = registry.selectors[i](sampler, {table, episodes_, storage_, executor, arena});
    }
    named_.push_back(std::move(selector));
  }
}

int64_t TableContents::dropped() const {
  int64_t dropped = 0;
  for (const auto& selector : named_) dropped += selector->dropped();
  return dropped;
}

void TableContents::Add(const Steps& steps, std::span<const std::byte* const> priorities) noexcept {
  const uint8_t* const all_flags = steps.flags.data<uint8_t>();
  int64_t first_row = 0;
  for (size_t run = 0, call = 0, next_call_run = 0; run < steps.envs.size(); ++run) {
    if (run == next_call_run) {
      uniform_->BeginCall();
      for (const auto& selector : named_) selector->BeginCall();
      next_call_run += steps.calls.empty() ? steps.envs.size() : steps.calls[call++];
    }
    const int64_t env = steps.envs[run];
    const std::span<const uint8_t> flags(all_flags + first_row, steps.lengths[run]);
    const RingExtent before = episodes_.rings()[env];
    AddRun(env, flags, before);
    uniform_->Add({env, before, flags, nullptr});
    for (size_t i = 0; i < named_.size(); ++i) {
      const std::byte* const given = i < priorities.size() ? priorities[i] : nullptr;
      named_[i]->Add({env, before, flags, given != nullptr ? given + first_row * sizeof(double) : nullptr});
    }
    first_row += std::ssize(flags);
  }
}

inline void TableContents::AddRun(int64_t env, std::span<const uint8_t> flags, const RingExtent& before) {
  episodes_.Advance(env, std::ssize(flags));
  uint8_t* const stored = storage_.flags_of(env);
  const int64_t ring_rows = storage_.shape().rows;
  int64_t position = storage_.ring().Divide(before.head).remainder;
  bool first = !before.has_open_episode();
  for (int64_t end = before.head; const uint8_t row : flags) {
    stored[position] = row | kStepStored | (first ? kStepFirst : 0);
    if (++position == ring_rows) position = 0;
    ++end;
    first = row != 0;
    if (first) episodes_.EndEpisode(env, end);
  }
}

void TableContents::Interrupt(int64_t env) noexcept {
  const RingExtent before = episodes_.rings()[env];
  if (!before.has_open_episode()) return;
  storage_.flags_of(env)[storage_.ring().Divide(before.head - 1).remainder] |= kStepLast | kStepInterrupted;
  episodes_.EndEpisode(env, before.head);
  uniform_->Interrupt(env, before);
  for (const auto& selector : named_) selector->Interrupt(env, before);
}

void TableContents::Clear() noexcept {
  episodes_.Clear();
  uniform_->Clear();
  for (const auto& selector : named_) selector->Clear();
}

}  // namespace replayring
