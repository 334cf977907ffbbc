// Copies between arrays of any strides and dtypes.
#pragma once

#include "absl/status/status.h"
#include "replayring/array.h"

namespace replayring {

// True within a kind (floats, integers), and from bools and integers to floats.
bool CanConvert(DType from, DType to);

// Copies `from` into `to`. They have one shape and convertible dtypes, and do not overlap. An integer that does not
// fit is InvalidArgument, and leaves `to` partly written. A copy within one dtype cannot fail.
absl::Status CopyArray(const Array& from, const Array& to);

// Reads one element, at any alignment.
using DoubleLoader = double (*)(const std::byte* element);
DoubleLoader LoaderOf(DType dtype);

}  // namespace replayring
