// Copies between arrays of any strides and dtypes.
#pragma once

#include "core/device/cuda/kernels/numbers.h"

namespace replayring::cuda {

RR_DEVICE Move FindMove(const ConvertArguments& convert, int64_t unit) {
  Move move{convert.from, convert.to};
  for (int axis = convert.rank - 1; axis > 0; --axis) {
    const Divider::Result split = convert.axes[axis].size.Divide(unit);
    move.from += split.remainder * convert.axes[axis].from_stride;
    move.to += split.remainder * convert.axes[axis].to_stride;
    unit = split.quotient;
  }
  move.from += (convert.picks != 0 ? Element<int64_t>(convert.picks, unit) : unit) * convert.axes[0].from_stride;
  move.to += unit * convert.axes[0].to_stride;
  return move;
}

RR_DEVICE void RunThread(const ConvertArguments& convert, Thread thread) {
  const int64_t first = thread.FirstUnit(0);
  if (convert.from_dtype == convert.to_dtype) {
    return MoveUnits(first, convert.units, convert.width, [&](int64_t unit) { return FindMove(convert, unit); });
  }
  VisitUnits(first, convert.units, [&](int64_t unit) {
    const Move move = FindMove(convert, unit);
    const uint64_t bits = LoadBits(move.from, ElementBytes(convert.from_dtype));
    StoreBits(move.to, ElementBytes(convert.to_dtype), ConvertBits(bits, convert.from_dtype, convert.to_dtype));
  });
}

}  // namespace replayring::cuda
