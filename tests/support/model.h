// A table done the slow, obvious way: it keeps every step, and answers by scanning.
#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>
#include <vector>

#include "replayring/table.h"

namespace replayring::test {

class Model {
 public:
  struct Row {
    int64_t value = 0;
    bool stored = false;
    bool first = false;
    bool last = false;
    bool terminal = false;
    bool interrupted = false;
  };
  using Start = std::pair<int64_t, int64_t>;  // Environment and step.

  Model(int64_t num_envs, int64_t capacity) : capacity_(capacity), rows_(num_envs), cleared_(num_envs) {}

  int64_t head(int64_t env) const { return std::ssize(rows_[env]); }
  int64_t oldest(int64_t env) const { return std::max(cleared_[env], head(env) - capacity_); }

  void Append(int64_t env, int64_t value, bool last, bool terminal) {
    const bool first = rows_[env].empty() || rows_[env].back().last;
    rows_[env].push_back({value, true, first, last, terminal, false});
  }

  void Interrupt(int64_t env) {
    if (rows_[env].empty() || rows_[env].back().last) return;
    rows_[env].back().last = rows_[env].back().interrupted = true;
  }

  void Clear() {
    for (int64_t env = 0; env < std::ssize(rows_); ++env) cleared_[env] = head(env);
  }

  std::set<Start> Eligible(int64_t length, Boundary boundary) const {
    std::set<Start> starts;
    for (int64_t env = 0; env < std::ssize(rows_); ++env) {
      for (int64_t step = oldest(env); step < head(env); ++step) {
        const auto end = std::find_if(rows_[env].begin() + step, rows_[env].end(), [](Row row) { return row.last; });
        const bool finished = end != rows_[env].end();
        const bool fits = step + length <= head(env);
        const bool in_episode = fits && end - rows_[env].begin() >= step + length - 1;
        if (boundary == Boundary::kCross ? fits : in_episode || (boundary == Boundary::kPad && finished)) {
          starts.emplace(env, step);
        }
      }
    }
    return starts;
  }

  std::vector<Row> Slice(Start start, int64_t length, bool pad) const {
    std::vector<Row> slice(length);
    for (int64_t t = 0; t < length; ++t) {
      slice[t] = rows_[start.first][start.second + t];
      if (pad && slice[t].last) break;
    }
    return slice;
  }

 private:
  int64_t capacity_;
  std::vector<std::vector<Row>> rows_;
  std::vector<int64_t> cleared_;
};

}  // namespace replayring::test
