// An input is a list of parts. A separator divides them, so that a change of length in one leaves the others alone.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/fuzz/target.h"

namespace replayring::fuzz {

struct Part {
  uint8_t kind;  // Each target has its own.
  std::string body;
};

std::vector<Part> Split(std::string_view input);
std::string Join(const std::vector<Part>& parts);

// Changes, adds or removes one part. A new one comes from `other`.
std::string Mutate(const Target& target, std::string_view input, std::string_view other, Random& random);

// For a protobuf message of any type.
void MutateMessage(std::string& bytes, Random& random);
// For numbers of 8 bytes, at any alignment.
void MutateNumbers(std::string& bytes, Random& random);

}  // namespace replayring::fuzz
