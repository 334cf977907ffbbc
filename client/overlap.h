// Whether strided arrays share memory.
#pragma once

#include "replayring/array.h"

namespace replayring {

// Whether two of the array's elements may share memory, as those of a broadcast or a sliding window do.
bool MayOverlapItself(const Array& array);

// Whether some byte belongs to both arrays. Views that only interleave, such as two columns of a matrix, don't overlap.
// The answer is exact, except that it is true for strides so contrived that finding out would take long.
bool MayOverlap(const Array& first, const Array& second);

}  // namespace replayring
