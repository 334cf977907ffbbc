#include "client/queries.h"

#include "client/overlap.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/device/cuda/gpu.h"

namespace replayring {
namespace {

template <typename Options, typename Part>
void CopyOptions(const Options& options, Part& part) {
  ForEachOption<Options, Part>([&](auto member) { member.in(part) = member.in(options); });
}

template <typename Options>
Query DrawQuery(std::string_view table, const Options& options) {
  Query query{.table = std::string(table), .slices = DrawRequest()};
  CopyOptions(options, query);
  CopyOptions(options, std::get<DrawRequest>(query.slices));
  return query;
}

}  // namespace

Query SliceQuery(std::string_view table, const SampleOptions& options) { return DrawQuery(table, options); }

Query ReadQuery(std::string_view table, NamedSlices slices, const ReadOptions& options) {
  Query query{.table = std::string(table), .slices = slices};
  CopyOptions(options, query);
  return query;
}

Query TransitionQuery(std::string_view table, const TransitionOptions& options) {
  Query query = DrawQuery(table, options);
  CopyOptions(options, query.transitions.emplace());
  return query;
}

absl::Status ExpectOut(const Arrays& out, Query& query) {
  for (const auto& [name, array] : out) {
    if (!array.writable() || MayOverlapItself(array)) {
      return InvalidArgument("table {}, field {}: the `out` array is {}", Quote(query.table), Quote(name),
                             array.writable() ? "one whose elements share memory with others" : "read-only");
    }
    for (auto other = out.begin(); &other->second != &array; ++other) {
      if (!MayOverlap(other->second, array)) continue;
      return InvalidArgument("table {}: the `out` arrays of fields {} and {} share memory", Quote(query.table),
                             Quote(other->first), Quote(name));
    }
    if (const std::optional<int> gpu = array.gpu()) {  // Now, before a queue has given up its slices.
      RR_RETURN_IF_ERROR(Within("the `out` array of field " + Quote(name), Gpu::Open(*gpu).status()));
    }
    query.expected.push_back({name, array.dtype(), array.shape()});
  }
  return absl::OkStatus();
}

}  // namespace replayring
