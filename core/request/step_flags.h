#pragma once

#include <cstdint>

namespace replayring {

// The bits of the byte that is stored with every step. The .proto file repeats them.
enum StepFlag : uint8_t {
  kStepStored = 1,  // Every row has this bit, except padding.
  kStepFirst = 2,
  kStepLast = 4,
  kStepTerminal = 8,
  kStepInterrupted = 16,
};

// Most slices have no padding and no episode boundary within. One byte, their summary, then says all about their
// flags: kStepFirst is that of the first row, and the bits from kStepLast on are those of the final row. Any other
// slice has this summary, and a byte for each row.
inline constexpr uint8_t kNoSummary = 0;
// Shorter slices are not worth summarizing.
inline constexpr int64_t kSummarizeFrom = 64;

}  // namespace replayring
