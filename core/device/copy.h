// Copies between arrays of any strides and dtypes, on any devices.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "core/base/dtypes.h"
#include "core/memory/buffer_pool.h"
#include "replayring/array.h"

namespace replayring {

// Copies `from` into `to`. They have one shape and convertible dtypes, and do not overlap. A value that does not
// fit is InvalidArgument, and leaves `to` partly written. A copy to a GPU is queued on the stream of `to`.
absl::Status CopyArray(const Array& from, const Array& to);

// Contiguous copies of `arrays`, in one allocation.
absl::StatusOr<Arrays> CloneArrays(const Arrays& arrays, Allocator allocate);

// The array itself if it is on the host, and otherwise a copy there.
absl::StatusOr<Array> OnHost(const Array& array);

// The array as contiguous `dtype`: itself if it is that already, and is on the host or on `gpu`. A copy stays on `gpu`
// if it can, and is otherwise made with `allocate`.
absl::StatusOr<Array> MakeDense(const Array& array, DType dtype, std::optional<int> gpu, Allocator allocate);

}  // namespace replayring
