#include "core/table/contents.h"

#include "core/base/status.h"
#include "core/request/step_flags.h"
#include "core/selection/uniform/uniform_selector.h"

namespace replayring {

TableContents::TableContents(const Table& table, const Registry& registry, Executor& executor, Arena& arena)
    : storage_(table, registry.columns, arena), episodes_(table.num_envs, table.capacity, arena) {
  for (const Sampler& sampler : table.samplers) {
    std::unique_ptr<Selector> selector;
    for (size_t i = 0; selector == nullptr; ++i) {
      RR_CHECK(i < registry.selectors.size());
      selector = registry.selectors[i](sampler, {table, episodes_, storage_, executor, arena});
    }
    selectors_.push_back(std::move(selector));
  }
  selectors_.push_back(std::make_unique<UniformSelector>(storage_.shape(), episodes_, arena));
}

int64_t TableContents::dropped() const {
  int64_t dropped = 0;
  for (const auto& selector : selectors_) dropped += selector->dropped();
  return dropped;
}

void TableContents::BeginCall() noexcept {
  for (const auto& selector : selectors_) selector->BeginCall();
}

void TableContents::AddRun(int64_t env, std::span<const uint8_t> flags, std::span<const std::byte* const> priorities,
                           int64_t first_row) noexcept {
  const RingExtent before = episodes_.rings()[env];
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
  for (size_t i = 0; i < selectors_.size(); ++i) {
    const std::byte* const given = i < priorities.size() ? priorities[i] : nullptr;
    selectors_[i]->Add({env, before, flags, given != nullptr ? given + first_row * sizeof(double) : nullptr});
  }
}

void TableContents::Interrupt(int64_t env) noexcept {
  const RingExtent before = episodes_.rings()[env];
  if (!before.has_open_episode()) return;
  storage_.flags_of(env)[storage_.ring().Divide(before.head - 1).remainder] |= kStepLast | kStepInterrupted;
  episodes_.EndEpisode(env, before.head);
  for (const auto& selector : selectors_) selector->Interrupt(env, before);
}

void TableContents::Clear() noexcept {
  episodes_.Clear();
  for (const auto& selector : selectors_) selector->Clear();
}

}  // namespace replayring
