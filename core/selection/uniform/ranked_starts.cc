#include "core/selection/uniform/ranked_starts.h"

#include <bit>

namespace replayring {

RankedStarts::RankedStarts(int64_t num_envs, int64_t capacity, Arena& arena)
    : bits_(num_envs, capacity, arena, Arena::Region::kSmallPages) {
  std::vector<int64_t> sizes = {num_envs * bits_.words_per_ring().divisor()};
  while (sizes.back() > kFanOut) sizes.push_back(DivideUp(sizes.back(), kFanOut));
  levels_.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    arena.Reserve(levels_[i], RoundUp(sizes[i], kFanOut), Arena::Region::kSmallPages);
  }
}

void RankedStarts::Assign(int64_t env, int64_t begin, int64_t end, bool member) {
  bits_.ForEachWord(env, begin, end, [&](uint64_t& word, uint64_t mask) {
    const uint64_t changed = mask & (member ? ~word : word);
    if (changed == 0) return;
    word ^= changed;
    const int change = member ? std::popcount(changed) : -std::popcount(changed);
    for (size_t node = &word - bits_.words().data(); const std::span<int64_t> level : levels_) {
      for (size_t sibling = node; sibling <= (node | (kFanOut - 1)); ++sibling) level[sibling] += change;
      node /= kFanOut;
    }
  });
}

void RankedStarts::Clear() { ClearBelow(std::ssize(levels_), 0); }

// It follows the counts, so that pages which never had a member stay untouched.
void RankedStarts::ClearBelow(int64_t height, int64_t node) {  // NOLINT(misc-no-recursion)
  if (height == 0) {
    bits_.words()[node] = 0;
    return;
  }
  for (int64_t child = node * kFanOut, before = 0; child < (node + 1) * kFanOut; ++child) {
    const int64_t sum = levels_[height - 1][child];
    if (sum == 0) continue;
    levels_[height - 1][child] = 0;
    if (std::exchange(before, sum) != sum) ClearBelow(height - 1, child);
  }
}

// All ranks go down a level at a time, so that their cache misses overlap. Meanwhile `envs` holds their nodes.
void RankedStarts::Find(std::span<const RingExtent> rings, std::span<int64_t> envs, std::span<int64_t> starts) const {
  std::ranges::fill(envs, 0);
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    for (size_t i = 0; i < starts.size(); ++i) {
      const int64_t* sums = level->data() + envs[i] * kFanOut;
      int64_t child = 0;
      for (int64_t j = 0; j < kFanOut - 1; ++j) child += static_cast<int64_t>(sums[j] <= starts[i]);
      envs[i] = envs[i] * kFanOut + child;
      const auto has_earlier = static_cast<int64_t>(child > 0);  // A branch would be mispredicted.
      starts[i] -= sums[child - has_earlier] * has_earlier;
    }
  }
  const Divider lap(bits_.words_per_ring().divisor() * RingBits::kWordBits);
  for (size_t i = 0; i < starts.size(); ++i) {
    uint64_t word = bits_.words()[envs[i]];
    for (int64_t skip = starts[i]; skip > 0; --skip) word &= word - 1;
    const auto [env, bit] = lap.Divide(envs[i] * RingBits::kWordBits + std::countr_zero(word));
    const int64_t ahead = bit - lap.Divide(rings[env].oldest).remainder;
    envs[i] = env;
    starts[i] = rings[env].oldest + ahead + (ahead < 0 ? lap.divisor() : 0);
  }
}

}  // namespace replayring
