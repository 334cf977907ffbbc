// Published sets of arrays, such as the weights of a policy.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "replayring/array.h"

namespace replayring {

// A set is never changed once it is published, so a reader cannot see half of two versions.
struct WeightSet {
  int64_t version = 0;
  Arrays arrays;
};

struct NamedWeights {
  std::string name;
  WeightSet weights;
};

absl::Status CheckWeights(std::string_view name, const Arrays& arrays);

}  // namespace replayring
