#include "client/queries.h"

#include <algorithm>

#include "core/gpu/gpu.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {
namespace {

// Whether two of the array's elements may share memory, as those of a broadcast or a sliding window do.
bool MayOverlapItself(const Array& array) {
  absl::InlinedVector<std::pair<int64_t, int64_t>, 6> axes;
  for (size_t i = 0; i < array.rank(); ++i) {
    if (array.shape()[i] > 1) axes.emplace_back(std::abs(array.strides()[i]), array.shape()[i]);
  }
  std::ranges::sort(axes);
  int64_t extent = DTypeSize(array.dtype());
  for (const auto& [stride, size] : axes) {
    if (stride < extent) return array.size() > 0;
    extent += stride * (size - 1);
  }
  return false;
}

}  // namespace

absl::Status ExpectOut(const Arrays& out, Query& query) {
  for (const auto& [name, array] : out) {
    const auto shares_start = [&array = array](const Arrays::value_type& other) {
      return &other.second != &array && other.second.bytes() == array.bytes() && array.size() > 0;
    };
    if (!array.writable() || MayOverlapItself(array) || std::ranges::any_of(out, shares_start)) {
      return InvalidArgument("table {}, field {}: the `out` array is {}", Quote(query.table), Quote(name),
                             array.writable() ? "one whose elements share memory with others" : "read-only");
    }
    if (const std::optional<int> gpu = array.gpu()) {  // Now, before a queue has given up its slices.
      RR_RETURN_IF_ERROR(Within("the `out` array of field " + Quote(name), Gpu::Open(*gpu).status()));
    }
    query.expected.push_back({name, array.dtype(), array.shape()});
  }
  return absl::OkStatus();
}

}  // namespace replayring
