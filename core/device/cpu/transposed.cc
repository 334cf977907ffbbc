#include "core/device/cpu/transposed.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/base/sizes.h"

namespace replayring {
namespace {

// Copying a whole row at a time would load a cache line for every element. This takes a strip of columns at a time:
// as many as fill a line of the output, and few enough that they stay cached from one row to the next.
template <int64_t kSize>
void GatherStrips(const Array& matrix, std::span<const int64_t> rows, std::byte* out) {
  constexpr int64_t kStrip = std::min<int64_t>(kCacheLine / kSize, 16);
  const int64_t columns = matrix.shape()[1];
  const int64_t row_stride = matrix.strides()[0];
  const int64_t column_stride = matrix.strides()[1];
  for (int64_t first = 0; first < columns; first += kStrip) {
    const int64_t width = std::min(kStrip, columns - first);
    const std::byte* strip = matrix.bytes() + first * column_stride;
    std::byte* to = out + first * kSize;
    for (const int64_t row : rows) {
      const std::byte* from = strip + row * row_stride;
      for (int64_t i = 0; i < width; ++i) std::memcpy(to + i * kSize, from + i * column_stride, kSize);
      to += columns * kSize;
    }
  }
}

}  // namespace

bool IsTransposed(const Array& array) {
  constexpr int64_t kLeastColumns = 8;
  return array.rank() == 2 && array.shape()[1] >= kLeastColumns &&
         std::abs(array.strides()[1]) >= std::max(kCacheLine, 2 * std::abs(array.strides()[0]));
}

void GatherTransposed(const Array& matrix, std::span<const int64_t> rows, std::byte* out) {
  switch (DTypeSize(matrix.dtype())) {
    case 1:
      return GatherStrips<1>(matrix, rows, out);
    case 2:
      return GatherStrips<2>(matrix, rows, out);
    case 4:
      return GatherStrips<4>(matrix, rows, out);
    default:
      return GatherStrips<8>(matrix, rows, out);
  }
}

}  // namespace replayring
