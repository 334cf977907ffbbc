// What libFuzzer and the mutation test both run.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/random.h"

namespace replayring::fuzz {

struct Target {
  std::string_view name;
  // Aborts on a fault. Returns whether every part of the input was accepted.
  bool (*run)(std::string_view input);
  // Inputs that are accepted.
  std::vector<std::string> (*seeds)();
  // Changes a value in the body of a part, and keeps its structure.
  void (*mutate)(std::string& body, Random& random);
};

Target WireTarget();
Target ShmTarget();
Target CheckpointTarget();

inline std::array<Target, 3> Targets() { return {WireTarget(), ShmTarget(), CheckpointTarget()}; }

}  // namespace replayring::fuzz
