#include "core/table/draw_history.h"

#include <algorithm>

namespace replayring {
namespace {

// A request that gave up for want of data counts for this long, because its caller may be polling.
constexpr Clock::duration kShortageLasts = std::chrono::seconds(1);
// A reader counts as drawing for three of its usual pauses, within these bounds.
constexpr Clock::duration kLeastPatience = std::chrono::seconds(1);
constexpr Clock::duration kMostPatience = std::chrono::seconds(30);

}  // namespace

bool DrawHistory::Reader::IsActive(Clock::time_point now) const {
  return served && now - *served < std::clamp(3 * pause, kLeastPatience, kMostPatience);
}

bool DrawHistory::Reader::WantsMore(Clock::time_point now) const {
  return waiting > 0 || (unserved_since && now - gave_up < kShortageLasts);
}

DrawHistory::Reader& DrawHistory::Find(const Demand& demand, Clock::time_point now) {
  constexpr size_t kMostIdleReaders = 1024;  // A client chooses its own id, so there may be any number.
  const auto found = std::ranges::find_if(readers_, [&](const Reader& reader) {
    return reader.demand.client_id == demand.client_id && reader.demand.SameStartsAs(demand);
  });
  if (found != readers_.end()) return *found;
  const bool crowded = readers_.size() >= kMostIdleReaders;
  std::erase_if(readers_, [&](const Reader& reader) {
    const Clock::time_point seen = std::max(reader.served.value_or(reader.gave_up), reader.gave_up);
    return reader.waiting == 0 && (crowded || now - seen > kMostPatience);
  });
  return readers_.emplace_back(Reader{demand});
}

void DrawHistory::NoteServed(const Demand& demand) {
  const Clock::time_point now = Clock::now();
  Reader& reader = Find(demand, now);
  // Learners draw in bursts, so the longest pause counts until it is old.
  const Clock::duration pause = now - reader.served.value_or(now);
  if (pause >= reader.pause || now - reader.paused_at > kMostPatience) {
    reader.pause = pause;
    reader.paused_at = now;
  }
  if (reader.waiting == 0) reader.demand.least = std::max<int64_t>(demand.least, 1);
  reader.served = now;
  reader.unserved_since = reader.waiting > 0 ? std::optional(now) : std::nullopt;
}

void DrawHistory::BeginWait(const Demand& demand) {
  const Clock::time_point now = Clock::now();
  Reader& reader = Find(demand, now);
  reader.demand.least = std::max({demand.least, reader.waiting > 0 ? reader.demand.least : 0, int64_t{1}});
  reader.demand.prefetch = demand.prefetch;
  reader.unserved_since = reader.unserved_since.value_or(now);
  ++reader.waiting;
}

void DrawHistory::EndWait(const Demand& demand) {
  const Clock::time_point now = Clock::now();
  Reader& reader = Find(demand, now);
  --reader.waiting;
  reader.gave_up = now;
}

void DrawHistory::Reset() {
  std::erase_if(readers_, [](const Reader& reader) { return reader.waiting == 0; });
}

bool DrawHistory::OnlyStarving(absl::FunctionRef<bool(const Demand&)> is_short) const {
  const Clock::time_point now = Clock::now();
  const auto starves = [&](const Reader& reader) { return reader.WantsMore(now) && is_short(reader.demand); };
  // A reader cannot go on if it is short of the same as a starving one, or if its thread seems to be the one that
  // waits.
  const auto stopped = [&](const Reader& reader) {
    return std::ranges::any_of(readers_, [&](const Reader& other) {
      if (!starves(other)) return false;
      const bool own_wait = other.demand.client_id == reader.demand.client_id && other.waiting > 0;
      return (own_wait && !other.demand.prefetch && other.unserved_since >= reader.served) ||
             (other.demand.SameStartsAs(reader.demand) && is_short(reader.demand));
    });
  };
  return std::ranges::any_of(readers_, starves) &&
         std::ranges::all_of(readers_, [&](const Reader& reader) { return !reader.IsActive(now) || stopped(reader); });
}

bool DrawHistory::OthersDrawFrom(size_t sampler, uint64_t client_id) const {
  const Clock::time_point now = Clock::now();
  return std::ranges::any_of(readers_, [&](const Reader& reader) {
    return reader.demand.sampler == sampler && reader.demand.client_id != client_id && reader.IsActive(now);
  });
}

}  // namespace replayring
