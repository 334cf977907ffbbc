// How a table's steps are drawn, and how fast.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

namespace replayring {

// Which rows may start a slice.
enum class Boundary : uint8_t {
  kEpisode,  // All rows of the slice lie in one episode.
  kCross,    // Any consecutive rows; the flags show where episodes change.
  kPad,      // As kEpisode, and also any row of a finished episode: the tail is zeros, with `mask` false.
};

// Draws eligible starts in proportion to priority^alpha.
struct Prioritized {
  std::optional<int64_t> length = {};  // Each slice has this many rows. Default: 1.
  std::optional<int64_t> n_step = {};  // Give this instead of `length` to draw transitions.
  Boundary boundary = Boundary::kEpisode;
  int64_t period = 1;   // Only every period-th row is a start, from its episode's first, or for kCross from step 0.
  int64_t history = 0;  // Lets a request stack up to history + 1 frames.
  double alpha = 0.6;

  bool operator==(const Prioritized&) const = default;
};

enum class OnFull : uint8_t {
  kBlock,  // An append waits rather than overwrite a slice that is still queued.
  kDrop,   // An append overwrites the slice, and TableInfo::dropped counts it.
};

// Hands out each slice once, in the order in which they became eligible.
struct Queue {
  int64_t length = 1;
  int64_t period = 0;  // Starts are this many steps apart. It has no default.
  Boundary boundary = Boundary::kCross;
  int64_t history = 0;
  OnFull on_full = OnFull::kBlock;

  bool operator==(const Queue&) const = default;
};

// An index over the table's steps, which a request names to draw from it.
struct Sampler {
  std::string name;
  std::variant<Prioritized, Queue> kind;

  bool operator==(const Sampler&) const = default;
};

enum class SampleUnit : uint8_t {
  kSlices,
  kSteps,  // A slice counts as its length, padding included, and a transition as one.
};

// Keeps a balance: plus `ratio` for each step appended beyond min_steps, and minus one for each unit sampled.
// Appends wait while it is above `tolerance`, and samples while it is below -tolerance.
struct SamplesPerInsert {
  double ratio = 0;
  SampleUnit unit = SampleUnit::kSlices;
  double tolerance = 0;

  bool operator==(const SamplesPerInsert&) const = default;
};

// Says what fills the frames before an episode's first row.
enum class StackPad : uint8_t { kRepeat, kZero };

// Gives each row of a field, or of a group of fields, an axis of `frames` rows that end with it, oldest first.
struct Stack {
  std::string field;
  int64_t frames = 0;
  StackPad pad = StackPad::kRepeat;
};

}  // namespace replayring
