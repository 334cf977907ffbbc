// From the options of Client's calls to core's queries.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "core/request/query.h"

namespace replayring {

// For SampleOptions and StreamOptions.
template <typename Options>
Query SliceQuery(std::string_view table, const Options& options) {
  return {.table = std::string(table),
          .slices = DrawRequest{.batch_size = options.batch_size,
                                .boundary = options.boundary,
                                .seed = options.seed,
                                .sampler = options.sampler,
                                .min_batch_size = options.min_batch_size},
          .length = options.length,
          .fields = options.fields,
          .time_major = options.time_major,
          .stack = options.stack};
}

// For TransitionOptions and TransitionStreamOptions.
template <typename Options>
Query TransitionQuery(std::string_view table, const Options& options) {
  return {.table = std::string(table),
          .slices = DrawRequest{.batch_size = options.batch_size, .seed = options.seed, .sampler = options.sampler},
          .fields = options.fields,
          .stack = options.stack,
          .transitions = TransitionRequest{options.n_step, options.gamma, options.reward}};
}

// Checks the caller's own output arrays, and tells the query of them.
absl::Status ExpectOut(const Arrays& out, Query& query);

}  // namespace replayring
