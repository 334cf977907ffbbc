// The words that users write for enums, in Python and in config files, and that they read in messages.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "replayring/access.h"
#include "replayring/client.h"

namespace google::protobuf {
class EnumDescriptor;
class EnumValueDescriptor;
}  // namespace google::protobuf

namespace replayring {

// Returns the value's name without the enum's prefix, in lower case: BOUNDARY_PAD is "pad".
std::string WordFor(const google::protobuf::EnumValueDescriptor& value);

struct Choices {
  std::string option;              // An error calls the choice by this name.
  std::vector<std::string> words;  // They are in the order of the C++ enum.

  static Choices Of(std::string option, const google::protobuf::EnumDescriptor& wire);

  // Returns the index of `word`, or an error that lists the words.
  absl::StatusOr<int> Find(std::string_view word) const;
};

// The argument only selects the enum. One that appears in nothing but a table's settings needs no overload, because
// reflection.h handles it.
const Choices& ChoicesFor(Boundary /*any*/);
const Choices& ChoicesFor(SampleUnit /*any*/);
const Choices& ChoicesFor(StackPad /*any*/);
const Choices& ChoicesFor(Reduce /*any*/);
const Choices& ChoicesFor(Role /*any*/);

template <typename Enum>
std::string_view WordFor(Enum value) {
  return ChoicesFor(value).words.at(static_cast<size_t>(value));
}

template <typename Enum>
absl::StatusOr<Enum> ParseChoice(std::string_view word) {
  RR_ASSIGN_OR_RETURN(const int index, ChoicesFor(Enum()).Find(word));
  return static_cast<Enum>(index);
}

}  // namespace replayring
