#include "core/selection/uniform/rejection.h"

#include <array>

#include "core/request/step_flags.h"

namespace replayring {
namespace {

// The part gets the first tries that succeed. They are made a block at a time, so that their cache misses overlap.
void DrawPart(const EpisodeIndex& episodes, const Eligibility& eligibility, int64_t eligible, Random random,
              const Selection& part) {
  constexpr int64_t kBlock = 128;
  struct Try {
    int64_t env;
    int64_t step;
    RingBits::Window ends;
  };
  std::array<Try, kBlock> tries;
  // These copies stay in registers.
  const Eligibility rule = eligibility;
  const RingBits ends = episodes.ends();
  const Divider fullest(episodes.fullest());
  const RingExtent* const rings = episodes.rings().data();
  const int64_t places = episodes.used_envs() * episodes.fullest();
  const int64_t inner = rule.inner_rows();
  const int64_t wanted = std::ssize(part.starts);
  const double tries_each = static_cast<double>(places) / static_cast<double>(eligible);
  int64_t* const envs = part.envs.data();
  int64_t* const starts = part.starts.data();
  uint8_t* const summaries = part.summaries.empty() ? nullptr : part.summaries.data();

  for (int64_t found = 0; found < wanted;) {
    const int64_t count = std::min(kBlock, static_cast<int64_t>(static_cast<double>(wanted - found) * tries_each) + 1);
    for (int64_t i = 0; i < count; ++i) {
      const auto [env, place] = fullest.Divide(static_cast<int64_t>(random.Below(places)));
      __builtin_prefetch(rings + env);
      tries[i].env = env;
      tries[i].step = place;
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t env = tries[i].env;
      const RingExtent& ring = rings[env];
      const int64_t step = ring.oldest + tries[i].step;
      const RingBits::Window window = inner > 0 ? ends.WindowAt(env, step, inner) : RingBits::Window(nullptr, 0);
      if (window.valid()) {
        window.Prefetch(0);
        window.Prefetch(inner);
      }
      tries[kept] = {env, step, window};
      kept += static_cast<int64_t>(step >= rule.First(ring)) & static_cast<int64_t>(step < rule.End(ring));
    }
    for (int64_t i = 0; i < kept && found < wanted; ++i) {
      const auto [env, step, window] = tries[i];
      envs[found] = env;
      starts[found] = step;
      if (summaries != nullptr) {
        const bool plain = window.valid() && step > rings[env].oldest && !window.Test(-1) && !window.Test(inner);
        summaries[found] = plain ? uint8_t{kStepStored} : kNoSummary;
      }
      const bool crosses = window.valid() ? window.AnySet(inner) : ends.FindSet(env, step, step + inner) < step + inner;
      found += static_cast<int64_t>(!crosses);
    }
  }
}

}  // namespace

// Each part of the batch has random numbers of its own, so that a large batch can be drawn in parallel.
void DrawByRejection(const EpisodeIndex& episodes, const Eligibility& eligibility, int64_t eligible, uint64_t seed,
                     Executor& executor, const Selection& selection) {
  constexpr int64_t kPartStarts = 512;
  const int64_t count = std::ssize(selection.starts);
  const int64_t parts = DivideUp(count, kPartStarts);
  // A try costs about as much as a gather's separate piece, and as much again for every 256 rows that it looks at.
  const int64_t tries = count * (episodes.used_envs() * episodes.fullest() / eligible);
  const int64_t tasks = std::min(parts, executor.TasksFor(0, tries * (1 + eligibility.inner_rows() / 256)));
  executor.Run(tasks, [&](int64_t task) {
    for (int64_t part = parts * task / tasks; part < parts * (task + 1) / tasks; ++part) {
      const auto cut = [&](auto all) {
        return all.empty() ? all : all.subspan(part * kPartStarts, std::min(kPartStarts, count - part * kPartStarts));
      };
      DrawPart(episodes, eligibility, eligible, Random(seed, part),
               {cut(selection.envs), cut(selection.starts), {}, cut(selection.summaries)});
    }
  });
}

}  // namespace replayring
