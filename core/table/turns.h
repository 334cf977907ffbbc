// Who may copy rows at the same time. No call holds the table's lock while it copies: it holds a turn.
#pragma once

#include <array>
#include <span>

#include "core/base/intrusive_list.h"
#include "core/index/episode_index.h"
#include "core/request/query.h"
#include "core/storage/ring_shape.h"

namespace replayring {

// One call's use of the stored rows.
struct Turn : IntrusiveList<Turn>::Link {
  enum class Use : uint8_t {
    kAppend,     // Writes to spare rows, and so runs beside anything.
    kRead,       // Runs beside other reads.
    kOverwrite,  // An append that is larger than the spare rows. It runs beside others, which have other rings.
    kEdit,       // Changes stored rows, and runs alone.
  };
  enum class Stage : uint8_t { kIdle, kInLine, kRunning };

  explicit Turn(Use wanted) : use(wanted) {}

  Use use;
  Stage stage = Stage::kIdle;
  // A read pins these slices, and the `history` rows before each. An edit pins all rows.
  NamedSlices pinned = {};
  int64_t history = 0;
  int64_t appended_before = 0;  // Turns::appended_ when it started.
};

// Turns that cannot run together start in the order in which they lined up, so none starves. A turn never waits for a
// client, and so all of them are short. Not thread-safe.
class Turns {
 public:
  bool MayStart(const Turn& turn) const;
  void SetInLine(Turn& turn, bool in_line);
  // After MayStart().
  void Start(Turn& turn);
  void End(Turn& turn);

  // An append has moved no head by more than `rows`.
  void CountAppend(int64_t rows) { appended_ += rows; }
  bool has_pins() const { return !pinning_.empty(); }
  // A slow gather's rows can become spare ones, as appends go on. This says whether an append of rows[env] rows to each
  // ring, and `most_rows` at most, would write over such rows.
  bool IsPinned(std::span<const RingExtent> rings, const RingShape& shape, std::span<const int64_t> rows,
                int64_t most_rows) const;

 private:
  int64_t appended_ = 0;
  IntrusiveList<Turn> line_;
  IntrusiveList<Turn> pinning_;          // The reads and edits that are running.
  std::array<int64_t, 4> running_ = {};  // By Use. Small appends are not counted, as they hold up nobody.
};

}  // namespace replayring
