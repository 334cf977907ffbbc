#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "replayring/array.h"

namespace replayring {

struct Axis {
  int64_t size;
  int64_t from_stride;
  int64_t to_stride;
};
using Axes = absl::InlinedVector<Axis, 6>;

// The fewest axes, though at least one, that cover two arrays of one shape from `first_axis` on.
inline Axes MergeAxes(const Array& from, const Array& to, size_t first_axis = 0) {
  Axes axes;
  for (size_t i = first_axis; i < from.rank(); ++i) {
    const Axis axis{from.shape()[i], from.strides()[i], to.strides()[i]};
    if (axis.size == 1) continue;
    if (!axes.empty() && axes.back().from_stride == axis.size * axis.from_stride &&
        axes.back().to_stride == axis.size * axis.to_stride) {
      axes.back() = {axes.back().size * axis.size, axis.from_stride, axis.to_stride};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, 0, 0});
  return axes;
}

}  // namespace replayring
