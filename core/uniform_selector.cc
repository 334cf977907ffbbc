#include "core/uniform_selector.h"

#include <array>
#include <bit>

#include "core/step_flags.h"

namespace replayring {

UniformSelector::UniformSelector(const EpisodeIndex& index, int64_t length, Boundary boundary, int64_t draws)
    : index_(index), length_(length), within_episodes_(boundary == Boundary::kEpisode && length > 1) {
  if (length == 1) boundary = Boundary::kCross;  // One row always lies in one episode.
  const std::span<const RingExtent> rings = index.rings();
  segments_.reserve(2 * rings.size() + 2);
  for (int64_t env = 0; env < std::ssize(rings); ++env) {
    const RingExtent& ring = rings[env];
    const int64_t fitting_end = ring.head - length + 1;
    switch (boundary) {
      case Boundary::kCross:
        AddRange(env, ring.oldest, fitting_end);
        break;
      case Boundary::kPad:
        AddRange(env, ring.oldest, std::max(ring.open_start, fitting_end));
        break;
      case Boundary::kEpisode:
        AddRange(env, ring.oldest, ring.remnant_end - length + 1);
        AddRange(env, ring.stored_open_start(), fitting_end);
        break;
    }
  }
  if (boundary == Boundary::kEpisode) AddWholeEpisodes(draws);
  segments_.push_back({.first_rank = eligible_, .kind = Segment::Kind::kRange});
}

void UniformSelector::Add(Segment segment, int64_t count) {
  if (count <= 0) return;
  segments_.push_back(segment);
  eligible_ += count;
}

void UniformSelector::AddRange(int64_t env, int64_t begin, int64_t end) {
  const LengthBuckets::Episode range{static_cast<uint32_t>(env), static_cast<uint32_t>(begin)};
  Add({.first_rank = eligible_, .kind = Segment::Kind::kRange, .range = range}, end - begin);
}

void UniformSelector::AddWholeEpisodes(int64_t draws) {
  // Listing a bucket costs a fraction of one descent of the tree. Both ways rank the starts alike.
  constexpr int64_t kBucketsPerDraw = 4;
  const LengthBuckets& whole = index_.whole_episodes();
  if (std::ssize(whole.buckets()) > kBucketsPerDraw * draws) {
    Add({.first_rank = eligible_, .kind = Segment::Kind::kAllBuckets}, whole.CountStarts(length_));
    return;
  }
  for (const auto& [rows, bucket] : whole.buckets()) {
    if (rows < length_) break;
    const int64_t each = rows - length_ + 1;
    Add({.first_rank = eligible_,
         .kind = Segment::Kind::kBucket,
         .bucket = &bucket,
         .starts_per_episode = Divider(each)},
        each * std::ssize(bucket));
  }
}

inline UniformSelector::Start UniformSelector::Resolve(const Segment* segment, int64_t rank) const {
  if (segment->kind == Segment::Kind::kRange)
    return {&segment->range, rank, segment[1].first_rank - segment->first_rank};
  if (segment->kind == Segment::Kind::kBucket) {
    const auto [slot, offset] = segment->starts_per_episode.Divide(rank);
    return {&(*segment->bucket)[slot], offset, segment->starts_per_episode.divisor()};
  }
  const LengthBuckets::Place place = index_.whole_episodes().Locate(length_, rank);
  const int64_t each = place.length - length_ + 1;
  return {&(*place.bucket)[place.rank / each], place.rank % each, each};
}

void UniformSelector::Draw(Random& random, const Output& output) const {
  const auto [envs, starts, summaries] = output;
  const bool summarize = within_episodes_ && !summaries.empty();
  // A guide table: for each 2^shift ranks, the segment of the first. With more entries than segments, a draw
  // passes less than one further segment on average.
  const auto total = static_cast<uint64_t>(eligible_);
  const int shift = static_cast<int>(std::bit_width(total / (4 * segments_.size())));
  std::vector<const Segment*> guide(((total - 1) >> shift) + 1);
  const auto advance = [](const Segment* segment, int64_t rank) {
    while (segment[1].first_rank <= rank) ++segment;
    return segment;
  };
  const Segment* covering = segments_.data();
  for (size_t i = 0; i < guide.size(); ++i) guide[i] = covering = advance(covering, static_cast<int64_t>(i << shift));

  // A large table's episodes are not in cache. So a block of draws first finds and prefetches them, and then reads
  // them.
  constexpr size_t kBlock = 128;
  std::array<const LengthBuckets::Episode*, kBlock> episodes;
  const std::span<const RingExtent> rings = index_.rings();
  Random local = random;  // Lets the counter stay in a register.
  for (size_t first = 0; first < envs.size(); first += kBlock) {
    const size_t count = std::min(kBlock, envs.size() - first);
    for (size_t i = 0; i < count; ++i) {
      const auto rank = static_cast<int64_t>(local.Below(total));
      const Segment* segment = advance(guide[rank >> shift], rank);
      const Start start = Resolve(segment, rank - segment->first_rank);
      __builtin_prefetch(start.episode);
      episodes[i] = start.episode;
      starts[first + i] = start.offset;
      if (summarize && start.offset > 0 && start.offset + 1 < start.starts_in_episode)
        summaries[first + i] = kStepStored;
    }
    for (size_t i = 0; i < count; ++i) {
      envs[first + i] = episodes[i]->env;
      starts[first + i] += rings[episodes[i]->env].Widen(episodes[i]->start);
    }
  }
  random = local;
}

}  // namespace replayring
