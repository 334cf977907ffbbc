#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "replayring/array.h"
#include "replayring/timeout.h"

namespace replayring {

// One value for all rows of a call, or a bool array with a value for each.
using Flag = std::variant<bool, Array>;

// By the name of a prioritized sampler: one number for all rows of a call, or an array with one for each. A row
// without one gets the largest priority among the starts that were eligible before the call, or else 1. An
// episode's final row gets the priority of the row before it instead.
using Priorities = std::vector<std::pair<std::string, std::variant<double, Array>>>;

struct AppendOptions {
  Flag is_last = false;      // The row holds an episode's final observation.
  Flag is_terminal = false;  // That episode terminated, rather than ran out of time. Needs `is_last`.
  std::optional<std::vector<int64_t>> envs = {};  // Table ids, in the order of the rows. Default: Writer::envs().
  std::optional<Array> mask = {};                 // bool [E]; false skips the row.
  Priorities priority = {};
  Timeout timeout = {};
};

struct ExtendOptions {
  Flag is_last = false;
  Flag is_terminal = false;
  std::optional<std::vector<int64_t>> envs = {};
  Priorities priority = {};
  Timeout timeout = {};
};

struct EndEpisodeOptions {
  Flag is_terminal = false;
  std::optional<std::vector<int64_t>> envs = {};
  std::optional<Array> mask = {};
  Priorities priority = {};
  Timeout timeout = {};
};

struct StepOptions {
  Flag terminated = false;
  Flag truncated = false;
  // What followed the step, such as the next observation, as [E, ...]. It is stored only where the episode has ended,
  // and is needed only if one has. Fields that it leaves out are zeros.
  std::optional<Arrays> final = {};
  std::optional<std::vector<int64_t>> envs = {};
  std::optional<Array> mask = {};
  Priorities priority = {};
  Timeout timeout = {};
};

// Appends steps to the environments that it has leased. Thread-safe.
//
// Inputs may have any strides. They are converted between float widths, between integer types, and from bools and
// integers to floats, if every value fits. A call that fails has stored nothing. A call may return once its
// steps are buffered, and the caller may then reuse its arrays.
class Writer {
 public:
  class Impl;
  explicit Writer(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}
  Writer(Writer&&) = default;
  Writer& operator=(Writer&&) = default;
  // Calls CloseUnattended(), and logs a failure. Call Close() to see it.
  ~Writer() = default;

  const std::vector<int64_t>& envs() const;
  bool closed() const;
  // For each of envs(), how many rows this writer has appended to its open episode. 0 if none is open.
  std::vector<int64_t> episode_rows() const;

  // One step for each environment: arrays are [E, ...].
  absl::Status Append(const Arrays& step, const AppendOptions& options = {});
  // T steps for each environment: arrays are [E, T, ...].
  absl::Status Extend(const Arrays& steps, const ExtendOptions& options = {});
  // Appends a row with `is_last` set. Fields that are not given are zeros.
  absl::Status EndEpisode(const Arrays& final_step, const EndEpisodeOptions& options = {});
  // Like Append, and then appends the final row of each episode that this step has ended, all as one call.
  absl::Status Step(const Arrays& step, const StepOptions& options);

  // Returns once everything appended so far can be sampled.
  absl::Status Flush(Timeout timeout = {});
  // Flushes and releases the lease, which marks open episodes as interrupted. If the flush fails, the lease is
  // released all the same and the error counts the unsent steps. A second call does nothing.
  absl::Status Close(Timeout timeout = {});
  // Closes the writer when nobody could choose a timeout, as at the end of a program. It waits for as long as the
  // server keeps taking steps, and gives up after five seconds in which it has taken none.
  absl::Status CloseUnattended();

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace replayring
