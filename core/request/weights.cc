#include "core/request/weights.h"

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/request/schema.h"

namespace replayring {

absl::Status CheckWeights(std::string_view name, const Arrays& arrays) {
  RR_RETURN_IF_ERROR(CheckName("weights", name));
  const std::string label = "weights " + Quote(name);
  if (arrays.empty() || std::ssize(arrays) > kMaxWeightArrays) {
    return InvalidArgument("{}: expected from 1 to {} arrays, got {}", label, kMaxWeightArrays, arrays.size());
  }
  std::vector<std::string_view> names;
  names.reserve(arrays.size());
  for (const auto& [array_name, array] : arrays) {
    if (std::ssize(array.shape()) > kMaxRank) {
      return InvalidArgument("{}: array {} must have at most {} axes, got {}", label, Quote(array_name), kMaxRank,
                             FormatType(array));
    }
    names.emplace_back(array_name);
  }
  return Within(label, CheckLeafNames("array", std::move(names)));
}

}  // namespace replayring
