// Copies between arrays of any strides and dtypes.
#pragma once

#include "absl/status/status.h"
#include "replayring/array.h"

namespace replayring {

// CopyArray, for two arrays on the host.
absl::Status ConvertOnCpu(const Array& from, const Array& to);

// Reads one element, at any alignment.
using DoubleLoader = double (*)(const std::byte* element);
DoubleLoader LoaderOf(DType dtype);

}  // namespace replayring
