// Turns the options of Client's calls into core's queries.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "core/request/query.h"

namespace replayring {

Query SliceQuery(std::string_view table, const SampleOptions& options);
Query ReadQuery(std::string_view table, NamedSlices slices, const ReadOptions& options);
Query TransitionQuery(std::string_view table, const TransitionOptions& options);

// Checks the caller's own output arrays, and adds their types to `query.expected`.
absl::Status ExpectOut(const Arrays& out, Query& query);

}  // namespace replayring
