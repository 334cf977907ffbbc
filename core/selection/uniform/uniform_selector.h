// Exact uniform selection of slice starts.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/divider.h"
#include "core/base/random.h"
#include "core/index/episode_index.h"
#include "core/request/start_rule.h"

namespace replayring {

// Numbers the eligible starts from 0, so that a uniform rank is a uniform start. Making one takes
// O(num_envs + draws + log capacity), and each draw O(log capacity) at most. It is valid until the index changes.
class UniformSelector {
 public:
  // The rule's period is ignored. `draws` is how many starts will be drawn, and affects only the speed.
  UniformSelector(const EpisodeIndex& index, const StartRule& rule, int64_t draws);

  // Whether eligible() would be above 0. It mostly looks at one ring only.
  static bool HasStart(const EpisodeIndex& index, const StartRule& rule);

  int64_t eligible() const { return eligible_; }

  // Where the draws go.
  struct Output {
    std::span<int64_t> envs;
    std::span<int64_t> starts;
    // Optional. A slice that is known to touch neither end of its episode gets its summary here, and its flags need
    // not be read.
    std::span<uint8_t> summaries = {};
  };

  // Makes independent draws. Needs eligible() > 0.
  void Draw(Random& random, const Output& output) const;

 private:
  // Starts with consecutive ranks: a range of one ring's steps, one bucket of episodes, or all buckets.
  struct Segment {
    enum class Kind : uint8_t { kRange, kBucket, kAllBuckets };
    int64_t first_rank;
    Kind kind;
    LengthBuckets::Episode range = {};              // kRange: where it begins, as if it were an episode.
    const LengthBuckets::Bucket* bucket = nullptr;  // kBucket
    Divider starts_per_episode = Divider();
  };

  void Add(Segment segment, int64_t count);
  void AddRange(int64_t env, int64_t begin, int64_t end);
  void AddWholeEpisodes(int64_t draws);

  struct Start {
    const LengthBuckets::Episode* episode;
    int64_t offset;
    int64_t starts_in_episode;
  };
  // `segment` lies in `segments_`, and `rank` counts from its first start.
  Start Resolve(const Segment* segment, int64_t rank) const;

  const EpisodeIndex& index_;
  int64_t length_;  // The rows that a start in a finished episode needs.
  bool within_episodes_;
  int64_t eligible_ = 0;
  std::vector<Segment> segments_;  // None is empty, but for a sentinel at the end.
};

}  // namespace replayring
