#include "client/shards/weighing.h"

#include <algorithm>

#include "core/base/random.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

// Steps of the golden ratio cover [0, 1) more evenly than random numbers do, so that no shard has a run of bad luck.
double NextEvenFraction() {
  static std::atomic<uint64_t> position = RandomId();
  return static_cast<double>((position += 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

}  // namespace

Weighing::Weighing(ShardSet& shards, const Query& query, Wait& wait)
    : shards_(shards),
      query_(query),
      draw_(std::get<DrawRequest>(query_.slices)),
      wait_(wait),
      answers_(shards.size()) {
  std::get<DrawRequest>(query_.slices).unpaced = true;
}

absl::StatusOr<BatchData> Weighing::Draw(bool gave_up_before, Attempt attempt) {
  // A round lasts until every shard is ready or this time has passed. So the first ones are short.
  constexpr double kLeastSeconds = 0.0005;
  constexpr double kMostSeconds = 0.02;
  for (std::optional<double> seconds = gave_up_before ? std::optional(0.0) : std::nullopt;;) {
    RR_RETURN_IF_ERROR(Weigh(seconds));
    const bool late = seconds && Clock::now() >= wait_.deadline();
    const bool poll = draw_.least() == 0;
    const bool enough = any().from_queue ? Available() >= static_cast<double>(draw_.least()) : Available() > 0;
    Shard* const payer = ChoosePayer();
    Obstacle obstacle{"other learners were quicker to every shard"};
    if (!enough) {
      RR_RETURN_IF_ERROR(CheckDeadlock());
      obstacle = DescribeShortage();
    } else if (payer != nullptr && of(payer).held && !poll) {
      obstacle = {payer->label() + ": " + of(payer).waiting};
    } else {
      // The limiters have to hear of a poll that finds nothing, in case they are the reason.
      if (poll && payer != nullptr && Available() == 0) RR_RETURN_IF_ERROR(Weigh(0));
      RR_ASSIGN_OR_RETURN(std::optional<BatchData> batch, attempt());
      if (batch && payer != nullptr) Charge(*payer, batch->envs.size());
      if (batch) return *std::move(batch);
    }
    RR_RETURN_IF_ERROR(late ? wait_.GiveUp(obstacle) : wait_.Tick(obstacle));
    seconds = std::min({seconds ? 2 * *seconds : kLeastSeconds, kMostSeconds, wait_.remaining_seconds()});
  }
}

absl::Status Weighing::Weigh(std::optional<double> seconds) {
  RR_ASSIGN_OR_RETURN(weighed_,
                      shards_.OnLive(query_.table, wait_, [&](Shard& shard, Wait& shard_wait) -> absl::Status {
                        RR_ASSIGN_OR_RETURN(of(&shard), shard.transport().Weigh(query_, seconds, shard_wait));
                        return absl::OkStatus();
                      }));
  for (const Shard* shard : weighed_) {
    if (of(shard).layout == any().layout) continue;
    return FailedPrecondition("table {} differs between {} and {} in its fields, samplers or num_envs",
                              Quote(query_.table), weighed_.front()->label(), shard->label());
  }
  return absl::OkStatus();
}

double Weighing::Available() const {
  double sum = 0;
  for (const Shard* shard : weighed_) sum += of(shard).available;
  return sum;
}

// The writers that limiters hold are let in equally often, as on one server. If none is held, the shard with
// the most credit pays.
Shard* Weighing::ChoosePayer() const {
  const auto rank = [&](const Shard* shard) { return std::pair(!of(shard).held, of(shard).credit); };
  Shard* richest = nullptr;
  double writers = 0;
  for (Shard* shard : weighed_) {
    if (of(shard).credit && (richest == nullptr || rank(shard) > rank(richest))) richest = shard;
    writers += of(shard).held_writers;
  }
  double chosen = NextEvenFraction() * writers;
  const auto held =
      std::ranges::find_if(weighed_, [&](const Shard* shard) { return (chosen -= of(shard).held_writers) < 0; });
  return held != weighed_.end() ? *held : richest;
}

// The batch has been drawn, and must not be lost over this. A shard that misses a charge gets the next one.
void Weighing::Charge(Shard& payer, int64_t slices) {
  const std::atomic<bool> cancelled = false;
  payer
      .Call(/*seconds=*/0, cancelled,
            [&](Wait& shard_wait) { return payer.transport().Charge(query_, slices, shard_wait); })
      .IgnoreError();
}

absl::Status Weighing::CheckDeadlock() const {
  const Shard* stuck = nullptr;
  for (const Shard* shard : weighed_) {
    if (of(shard).deadlock.empty() && of(shard).writers > 0) return absl::OkStatus();
    if (!of(shard).deadlock.empty()) stuck = shard;
  }
  if (stuck == nullptr || weighed_.size() < shards_.size()) return absl::OkStatus();
  return FailedPrecondition("no shard will get more steps; {}: {}", stuck->label(), of(stuck).deadlock);
}

Obstacle Weighing::DescribeShortage() const {
  const std::string first = weighed_.front()->label() + ": " + any().waiting;
  if (!any().from_queue) return {first};
  return {
      fmt::format("the shards have {:.0f} of the {} asked for; {}", Available(), Count(draw_.least(), "slice"), first)};
}

Query Weighing::QueryFor(int64_t size) const {
  Query query = query_;
  query.expected.clear();  // The weighing has checked it.
  std::get<DrawRequest>(query.slices).batch_size = size;
  return query;
}

}  // namespace replayring
