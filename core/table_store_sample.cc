// TableStore's reading side: select, pin, gather, unpin.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/batch_plan.h"
#include "core/schema.h"
#include "core/status.h"
#include "core/table_store.h"
#include "core/text.h"
#include "core/uniform_selector.h"

namespace replayring {
namespace {

// Why a draw has to wait.
std::string DescribeShortage(const Table& table, const EpisodeIndex& index, int64_t length, Boundary boundary) {
  if (index.steps() < table.min_steps) {
    return fmt::format("{}: has {}, and needs {} more to reach min_steps={}", Label(table),
                       Count(index.steps(), "step"), table.min_steps - index.steps(), table.min_steps);
  }
  if (index.steps() == 0) return Label(table) + ": is empty, so nothing is eligible until a writer appends";
  if (boundary == Boundary::kEpisode) {
    return fmt::format("{}: no episode has {} steps yet (the longest has {}); use boundary=\"pad\" or a shorter length",
                       Label(table), length, index.LongestEpisode());
  }
  int64_t fullest = 0;
  for (const RingExtent& ring : index.rings()) fullest = std::max(fullest, ring.head - ring.oldest);
  return fmt::format("{}: {}no environment has {} steps yet (the fullest has {})", Label(table),
                     boundary == Boundary::kPad ? "no episode has finished, and " : "", length, fullest);
}

absl::Status CheckStored(const Table& table, const EpisodeIndex& index, const NamedSlices& slices, int64_t length) {
  const std::span<const RingExtent> rings = index.rings();
  for (size_t i = 0; i < slices.envs.size(); ++i) {
    const int64_t env = slices.envs[i];
    const int64_t start = slices.starts[i];
    if (static_cast<uint64_t>(env) >= rings.size()) [[unlikely]] {
      return InvalidArgument("{}: environment ids run from 0 to {}, got {}", Label(table), rings.size() - 1, env);
    }
    const RingExtent& ring = rings[env];
    if (start < ring.oldest || start > ring.head - length) [[unlikely]] {
      if (start < 0) return InvalidArgument("{}: steps are numbered from 0, got {}", Label(table), start);
      return NotFound("{}: cannot read {} from step {} of environment {}: {}, and it holds {}", Label(table),
                      Count(length, "step"), start, env,
                      start < ring.oldest ? "that step is overwritten or cleared" : "not all are written yet",
                      ring.oldest == ring.head ? "none" : fmt::format("steps {} to {}", ring.oldest, ring.head - 1));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BatchData> TableStore::Sample(const Query& query, const Arrays& out, Allocator allocate, Wait& wait) {
  RR_ASSIGN_OR_RETURN(BatchPlan plan, BatchPlan::Create(table_, rings_, query, out, allocate));
  const auto* draw = std::get_if<UniformDraw>(&query.slices);
  // Drawn starts stay in private memory until the gather is over: the batch's may be shared with a client.
  const size_t draws = draw != nullptr ? draw->batch_size : 0;
  const auto drawn = std::make_unique_for_overwrite<int64_t[]>(2 * draws);
  const std::span<int64_t> envs(drawn.get(), draws);
  const std::span<int64_t> starts(drawn.get() + draws, draws);
  const NamedSlices slices = draw != nullptr ? NamedSlices{envs, starts} : std::get<NamedSlices>(query.slices);

  Pin pin(table_.num_envs, slices.envs, slices.starts);
  int64_t eligible = 1;
  {
    const MutexLock lock(mutex_);
    if (draw != nullptr) {
      RR_ASSIGN_OR_RETURN(eligible, Select(*draw, query.length, {envs, starts, plan.summaries()}, wait));
    } else {
      RR_RETURN_IF_ERROR(AwaitTurn());
      RR_RETURN_IF_ERROR(CheckStored(table_, index_, slices, query.length));
    }
    pins_.push_back(&pin);
  }
  {
    const absl::Cleanup unpin = [&] { Unpin(&pin); };
    plan.Gather(slices, draw != nullptr && draw->boundary == Boundary::kPad, *executor_);
  }
  return std::move(plan).Finish(1.0 / static_cast<double>(eligible));
}

absl::Status TableStore::AwaitTurn() {
  while (waiting_writers_ > 0) readers_.Wait(mutex_);
  return closed_;
}

absl::StatusOr<int64_t> TableStore::Select(const UniformDraw& draw, int64_t length,
                                           const UniformSelector::Output& output, Wait& wait) {
  const auto shortage = [&]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return Obstacle{DescribeShortage(table_, index_, length, draw.boundary)};
  };
  for (;;) {
    RR_RETURN_IF_ERROR(AwaitTurn());
    if (index_.steps() >= table_.min_steps) {
      const UniformSelector selector(index_, length, draw.boundary, draw.batch_size);
      if (selector.eligible() > 0) {
        Random random(draw.seed ? *draw.seed : seeds_.Next(), draw.batch_index);
        selector.Draw(random, output);
        sampled_ += draw.batch_size;
        return selector.eligible();
      }
    }
    RR_RETURN_IF_ERROR(wait.Block(mutex_, readers_, shortage));
  }
}

void TableStore::Unpin(Pin* pin) {
  const MutexLock lock(mutex_);
  std::erase(pins_, pin);
  if (waiting_writers_ > 0) writers_.NotifyAll();
}

}  // namespace replayring
