// The words for the enums, in Python, in config files and in messages.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "replayring/access.h"
#include "replayring/client.h"

namespace replayring {

// `kWords` are in the enum's order.
template <typename Enum>
struct Choices;

template <>
struct Choices<Boundary> {
  static constexpr std::string_view kOption = "boundary";
  static constexpr auto kWords = std::to_array<std::string_view>({"episode", "cross", "pad"});
};

template <>
struct Choices<OnFull> {
  static constexpr std::string_view kOption = "on_full";
  static constexpr auto kWords = std::to_array<std::string_view>({"block", "drop"});
};

template <>
struct Choices<SampleUnit> {
  static constexpr std::string_view kOption = "unit";
  static constexpr auto kWords = std::to_array<std::string_view>({"slices", "steps"});
};

template <>
struct Choices<StackPad> {
  static constexpr std::string_view kOption = "pad";
  static constexpr auto kWords = std::to_array<std::string_view>({"repeat", "zero"});
};

template <>
struct Choices<Reduce> {
  static constexpr std::string_view kOption = "reduce";
  static constexpr auto kWords = std::to_array<std::string_view>({"replace", "add"});
};

template <>
struct Choices<Role> {
  static constexpr std::string_view kOption = "a token's role";
  static constexpr auto kWords = std::to_array<std::string_view>({"actor", "learner", "admin", "monitor"});
};

template <typename Enum>
std::string_view WordFor(Enum value) {
  return Choices<Enum>::kWords.at(static_cast<size_t>(value));
}

template <typename Enum>
absl::StatusOr<Enum> ParseChoice(std::string_view word) {
  const auto& words = Choices<Enum>::kWords;
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<Enum>(found - words.begin());
  return InvalidArgument("{} must be one of {}, got {}", Choices<Enum>::kOption,
                         QuoteList(std::vector<std::string>(words.begin(), words.end())), Quote(word));
}

}  // namespace replayring
