// Copies slices out of the rings.
#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#include "core/base/divider.h"
#include "core/base/sizes.h"
#include "core/device/cpu/tiles.h"
#include "core/request/step_flags.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/device/cpu/gather.cc"
#include <hwy/foreach_target.h>
#include "core/device/cpu/copy-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace replayring::HWY_NAMESPACE {
namespace {

// Slices whose places in the rings are worked out together, once for all fields.
constexpr int64_t kBlock = 256;

// The part of one slice that a task copies.
struct Piece {
  int32_t env;
  int32_t position;
  int32_t unwrapped_rows;  // Up to the end of the ring.
  int32_t valid_rows;
};

// Copies any slice, also one that wraps around the ring's end or is padded.
HWY_NOINLINE void CopyAnySlice(const ColumnView& from, Piece piece, int64_t rows, std::byte* out) {
  const int64_t unwrapped = piece.unwrapped_rows * from.row_bytes;
  const int64_t valid = piece.valid_rows * from.row_bytes;
  from.ReadRows(piece.env, piece.position, piece.unwrapped_rows, out);
  from.ReadRows(piece.env, 0, piece.valid_rows - piece.unwrapped_rows, out + unwrapped);
  std::memset(out + valid, 0, rows * from.row_bytes - valid);
}

enum class Method : uint8_t { kInterleaved, kPlain, kStream };

// For an output in which the rows of a slice are adjacent.
template <Method kMethod>
HWY_NOINLINE void CopySlices(const ColumnView& column, const Piece* pieces, int64_t count, int64_t rows, std::byte* out,
                             int64_t stride) {
  const ColumnView from = column;  // The stores below could alias a reference.
  const int64_t bytes = rows * from.row_bytes;
  const Lookahead ahead(bytes);
  for (int64_t i = 0; i < std::min(ahead.runs, count); ++i) {
    PrefetchRun(from.Row(pieces[i].env, pieces[i].position), ahead.bytes);
  }
  for (int64_t i = 0; i < count; ++i, out += stride) {
    const Piece& next = pieces[std::min(i + ahead.runs, count - 1)];
    const std::byte* later = from.Row(next.env, next.position);
    const std::byte* in = from.Row(pieces[i].env, pieces[i].position);
    if constexpr (kMethod != Method::kInterleaved) PrefetchRun(later, ahead.bytes);
    if (pieces[i].unwrapped_rows != rows) [[unlikely]] {
      CopyAnySlice(column, pieces[i], rows, out);
    } else if constexpr (kMethod == Method::kInterleaved) {
      CopyAndPrefetch(out, in, bytes, later);
    } else if constexpr (kMethod == Method::kStream) {
      StreamRun(out, in, bytes);
    } else {
      CopyRun(out, in, bytes);
    }
  }
}

// For any other output, such as a time-major one. kRowBytes is the row size if that is known when compiling, or 0.
template <int64_t kRowBytes>
void CopyRows(const GatherPlan::Copy copy, const Piece* pieces, int64_t count, int64_t rows, std::byte* out) {
  // Taking this many slices a row at a time fills whole lines of a time-major output, and keeps the sources cached.
  constexpr int64_t kGroup = 64;
  const int64_t row_bytes = kRowBytes != 0 ? kRowBytes : copy.from.row_bytes;
  for (int64_t first = 0; first < count; first += kGroup) {
    const int64_t end = std::min(first + kGroup, count);
    for (int64_t t = 0; t < rows; ++t) {
      for (int64_t i = first; i < end; ++i) {
        const Piece piece = pieces[i];
        std::byte* to = out + i * copy.slice_stride + t * copy.step_stride;
        if (t >= piece.valid_rows) [[unlikely]] {
          std::memset(to, 0, row_bytes);
          continue;
        }
        const int64_t position = t < piece.unwrapped_rows ? piece.position + t : t - piece.unwrapped_rows;
        CopyRun(to, copy.from.base + piece.env * copy.from.env_stride + position * row_bytes, row_bytes);
      }
    }
  }
}

// For a column that is not dense.
void ReadBlock(const GatherPlan::Copy& copy, const Piece* pieces, int64_t count, int64_t rows, std::byte* out) {
  const int64_t at_once = copy.step_stride == copy.from.row_bytes ? rows : 1;
  for (int64_t i = 0; i < count; ++i) {
    const Piece piece = pieces[i];
    for (int32_t t = 0; t < rows; t += static_cast<int32_t>(at_once)) {
      const auto within = [&](int32_t end) { return static_cast<int32_t>(std::clamp<int64_t>(end - t, 0, at_once)); };
      const bool wrapped = t >= piece.unwrapped_rows;
      const Piece part{piece.env, wrapped ? std::min(t, piece.valid_rows) - piece.unwrapped_rows : piece.position + t,
                       within(wrapped ? piece.valid_rows : piece.unwrapped_rows), within(piece.valid_rows)};
      CopyAnySlice(copy.from, part, at_once, out + i * copy.slice_stride + t * copy.step_stride);
    }
  }
}

void CopyBlock(const GatherPlan::Copy& copy, const Piece* pieces, int64_t count, int64_t rows, std::byte* out,
               bool stream) {
  constexpr int64_t kStreamRunsFrom = 4096;
  const int64_t row_bytes = copy.from.row_bytes;
  if (!copy.from.dense()) {
    ReadBlock(copy, pieces, count, rows, out);
  } else if (copy.step_stride == row_bytes || rows == 1) {
    const int64_t bytes = rows * row_bytes;
    if (bytes >= kCacheLine && bytes <= Lookahead::kMostBytes) {
      CopySlices<Method::kInterleaved>(copy.from, pieces, count, rows, out, copy.slice_stride);
    } else if (stream && bytes >= kStreamRunsFrom) {
      CopySlices<Method::kStream>(copy.from, pieces, count, rows, out, copy.slice_stride);
    } else {
      CopySlices<Method::kPlain>(copy.from, pieces, count, rows, out, copy.slice_stride);
    }
  } else if (row_bytes == 1) {
    CopyRows<1>(copy, pieces, count, rows, out);
  } else if (row_bytes == 4) {
    CopyRows<4>(copy, pieces, count, rows, out);
  } else if (row_bytes == 8) {
    CopyRows<8>(copy, pieces, count, rows, out);
  } else {
    CopyRows<0>(copy, pieces, count, rows, out);
  }
}

// Whether the flags between the first and the last of `rows` are all plain.
HWY_INLINE bool PlainWithin(const uint8_t* flags, int64_t rows) {
  const hn::CappedTag<uint8_t, kSummarizeFrom / 2> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  const int64_t last = rows - 1 - lanes;
  auto bits = hn::LoadU(tag, flags + last);
  for (int64_t i = 1; i < last; i += lanes) bits = hn::Or(bits, hn::LoadU(tag, flags + i));
  return hn::AllTrue(tag, hn::Eq(bits, hn::Set(tag, kStepStored)));
}

HWY_NOINLINE void SummarizeFlags(const GatherPlan::Copy& copy, const Piece* pieces, int64_t count, int64_t rows,
                                 std::byte* out, uint8_t* summaries) {
  constexpr int64_t kAhead = 12;
  const ColumnView from = copy.from;
  for (int64_t i = 0; i < count; ++i) {
    if (const int64_t next = i + kAhead; next < count && summaries[next] == kNoSummary) {
      const std::byte* later = from.Row(pieces[next].env, pieces[next].position);
      __builtin_prefetch(later);
      __builtin_prefetch(later + kCacheLine);
      __builtin_prefetch(later + rows - 1);
    }
    if (summaries[i] != kNoSummary) continue;
    const auto* flags = reinterpret_cast<const uint8_t*>(from.Row(pieces[i].env, pieces[i].position));
    if (pieces[i].unwrapped_rows == rows && PlainWithin(flags, rows)) {
      summaries[i] = flags[0] | flags[rows - 1];
    } else {
      CopyAnySlice(copy.from, pieces[i], rows, out + i * copy.slice_stride);
    }
  }
}

void FindPieces(const GatherPlan& plan, int64_t begin, int64_t count, int64_t first_row, int64_t rows, Piece* pieces) {
  const int64_t capacity = plan.capacity;
  const Divider ring(capacity);
  const int64_t* envs = plan.envs.data() + begin;
  const int64_t* starts = plan.starts.data() + begin;
  const int32_t* valid_rows = plan.valid_rows.empty() ? nullptr : plan.valid_rows.data() + begin;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = ring.Divide(starts[i] + first_row).remainder;
    const int64_t valid = valid_rows == nullptr ? rows : std::clamp<int64_t>(valid_rows[i] - first_row, 0, rows);
    pieces[i] = {static_cast<int32_t>(envs[i]), static_cast<int32_t>(position),
                 static_cast<int32_t>(std::min(valid, capacity - position)), static_cast<int32_t>(valid)};
  }
}

}  // namespace

// Copies rows [first_row, first_row + rows) of slices [begin, end).
void CopyTile(const GatherPlan& plan, int64_t begin, int64_t end, int64_t first_row, int64_t rows, bool stream) {
  const bool summarize = !plan.summaries.empty();
  std::array<Piece, kBlock> pieces;
  for (; begin < end; begin += kBlock) {
    const int64_t count = std::min(kBlock, end - begin);
    FindPieces(plan, begin, count, first_row, rows, pieces.data());
    const auto copy_block = [&](const GatherPlan::Copy& copy) HWY_ATTR {
      std::byte* const out = copy.out + begin * copy.slice_stride + first_row * copy.step_stride;
      CopyBlock(copy, pieces.data(), count, rows, out, stream);
    };
    for (const GatherPlan::Copy& copy : plan.copies) copy_block(copy);
    if (plan.flags_copy && !summarize) copy_block(*plan.flags_copy);
    if (first_row != 0) continue;  // The rest is done for whole slices, even if the fields are cut along time.
    if (plan.out_envs != nullptr) {
      std::copy_n(&plan.envs[begin], count, plan.out_envs + begin);
      std::copy_n(&plan.starts[begin], count, plan.out_starts + begin);
    }
    if (plan.flags_copy && summarize) {
      if (rows != plan.length) FindPieces(plan, begin, count, 0, plan.length, pieces.data());
      const GatherPlan::Copy& flags = *plan.flags_copy;
      SummarizeFlags(flags, pieces.data(), count, plan.length, flags.out + begin * flags.slice_stride,
                     plan.summaries.data() + begin);
    }
  }
  if (stream) hwy::FlushStream();
}

}  // namespace replayring::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace replayring {

HWY_EXPORT(CopyTile);

void GatherTile(const GatherPlan& plan, const Tile& tile, int64_t bytes) {
  // A smaller batch is better left in the last-level cache, where its reader will look for it.
  constexpr int64_t kStreamFrom = int64_t{16} << 20;
  HWY_DYNAMIC_DISPATCH(CopyTile)(plan, tile.begin, tile.end, tile.first_row, tile.rows, bytes >= kStreamFrom);
  GatherStacks(plan, tile);
}

}  // namespace replayring
#endif
