#include "core/batch/batch_data.h"

#include <algorithm>
#include <span>

#include "core/request/step_flags.h"

namespace replayring {

void BatchData::Complete() {
  if (!shorthand) return;
  if (shorthand->probability > 0)
    std::fill_n(probabilities.data<double>(), probabilities.size(), shorthand->probability);
  uint8_t* rows = flags.data<uint8_t>();
  for (const uint8_t summary : std::span(shorthand->summaries.data<uint8_t>(), shorthand->summaries.size())) {
    if (summary != kNoSummary) {
      std::fill_n(rows, length, kStepStored);
      rows[0] = summary & (kStepStored | kStepFirst);
      rows[length - 1] = summary & ~kStepFirst;
    }
    rows += length;
  }
  shorthand.reset();
}

}  // namespace replayring
