#include "core/selection/uniform/uniform_selector.h"

#include <array>
#include <bit>

#include "core/request/step_flags.h"

namespace replayring {

namespace {

// A transition needs only its next row if the episode has ended.
int64_t RowsNeededAtEnd(const StartRule& rule) { return rule.transitions ? 2 : rule.length; }

// Whether whole episodes are ranked apart from the rings' ranges. One row always lies in one episode.
bool RanksEpisodes(const StartRule& rule) {
  return rule.transitions || (rule.boundary == Boundary::kEpisode && rule.length > 1);
}

// Calls visit(begin, end) for the ranges of a ring's starts that are not in whole episodes. They may be empty.
template <typename Visit>
void VisitRanges(const RingExtent& ring, const StartRule& rule, Visit visit) {
  const int64_t first = ring.FirstWithHistory(rule.history);
  const int64_t fitting_end = ring.head - rule.length + 1;
  if (RanksEpisodes(rule)) {
    visit(first, ring.remnant_end - RowsNeededAtEnd(rule) + 1);
    visit(std::max(ring.open_start, first), fitting_end);
  } else {
    visit(first, rule.boundary == Boundary::kPad ? std::max(ring.open_start, fitting_end) : fitting_end);
  }
}

}  // namespace

UniformSelector::UniformSelector(const EpisodeIndex& index, const StartRule& rule, int64_t draws)
    : index_(index), length_(RowsNeededAtEnd(rule)), within_episodes_(RanksEpisodes(rule)) {
  const std::span<const RingExtent> rings = index.rings();
  segments_.reserve(2 * rings.size() + 2);
  for (int64_t env = 0; env < std::ssize(rings); ++env) {
    VisitRanges(rings[env], rule, [&](int64_t begin, int64_t end) { AddRange(env, begin, end); });
  }
  if (within_episodes_) AddWholeEpisodes(draws);
  segments_.push_back({.first_rank = eligible_, .kind = Segment::Kind::kRange});
}

bool UniformSelector::HasStart(const EpisodeIndex& index, const StartRule& rule) {
  const LengthBuckets::Buckets& buckets = index.whole_episodes().buckets();
  bool found = RanksEpisodes(rule) && !buckets.empty() && buckets.begin()->first >= RowsNeededAtEnd(rule);
  for (auto ring = index.rings().begin(); !found && ring != index.rings().end(); ++ring) {
    VisitRanges(*ring, rule, [&](int64_t begin, int64_t end) { found |= begin < end; });
  }
  return found;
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
