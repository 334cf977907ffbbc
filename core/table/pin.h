#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace replayring {

// The slices of a gather in progress. In each ring it protects the steps from the lowest chosen one on, and
// `history` more before that. Used under the table's mutex.
class Pin {
 public:
  Pin(int64_t num_envs, int64_t history) : num_envs_(num_envs), history_(history) {}

  void Hold(std::span<const int64_t> envs, std::span<const int64_t> starts) {
    envs_ = envs;
    starts_ = starts;
  }

  // Whether changing the steps of `env` below `end` could disturb the gather.
  bool Blocks(int64_t env, int64_t end) {
    if (lowest_.empty()) {  // Most gathers meet no append, and never pay for this.
      lowest_.assign(num_envs_, std::numeric_limits<int64_t>::max());
      for (size_t i = 0; i < envs_.size(); ++i) lowest_[envs_[i]] = std::min(lowest_[envs_[i]], starts_[i]);
    }
    return lowest_[env] - history_ < end;
  }

 private:
  int64_t num_envs_;
  int64_t history_;
  std::span<const int64_t> envs_;
  std::span<const int64_t> starts_;
  std::vector<int64_t> lowest_;
};

}  // namespace replayring
