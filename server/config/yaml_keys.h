// Reads the keys of a YAML map into C++ values. Every error names its line and its key.
#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "server/config/numbers.h"
#include "server/config/yaml_tree.h"

namespace replayring {

// Puts the entry's line and key before an error.
absl::Status Blame(const YamlEntry& entry, const absl::Status& status);
// Returns an error that says what the entry should have held.
absl::Status Expected(const YamlEntry& entry, std::string_view what);
absl::Status ExpectMap(const YamlEntry& entry);

using Reader = std::function<absl::Status(const YamlEntry&)>;

struct Key {
  std::string name;
  Reader read;
  bool required = false;
};

// Passes each entry of the map to the reader of its key. Unknown keys are refused, and so are missing required ones.
absl::Status ReadKeys(const YamlEntry& map, const std::vector<Key>& keys);

// Returns a reader that converts one scalar with `convert`, and stores the result in `target`.
template <typename Target, typename Convert>
Reader Into(Target& target, Convert convert) {
  return [&target, convert](const YamlEntry& entry) {
    // A map and a list have no text either.
    if (entry.value->text.empty()) return Expected(entry, "one value");
    auto converted = convert(*entry.value);
    if (!converted.ok()) return Blame(entry, converted.status());
    target = *std::move(converted);
    return absl::OkStatus();
  };
}

// Converts a name or a path.
absl::StatusOr<std::string> AsText(const YamlNode& scalar);
absl::StatusOr<bool> AsBool(const YamlNode& scalar);

// Converts a number with `kParse`. Of the spellings that `kParse` accepts, YAML reads only a leading zero differently.
template <auto kParse>
decltype(kParse("")) AsNumeric(const YamlNode& scalar) {
  const std::string& text = scalar.text;
  const std::string digits = text.substr(text.starts_with('+') || text.starts_with('-') ? 1 : 0);
  if (!scalar.quoted && digits.size() > 1 && digits[0] == '0' &&
      digits.find_first_not_of("0123456789_") == std::string::npos) {
    return InvalidArgument("a leading zero makes a number octal in YAML; write {} without it", text);
  }
  return kParse(text);
}

inline constexpr auto kAsInteger = AsNumeric<ParseInteger>;
inline constexpr auto kAsNumber = AsNumeric<ParseNumber>;
inline constexpr auto kAsSeconds = AsNumeric<ParseSeconds>;
inline constexpr auto kAsSize = AsNumeric<ParseSize>;

// Returns a converter that also checks the range. The server checks it again, but cannot name the line.
template <typename Number>
auto Between(absl::StatusOr<Number> (*convert)(const YamlNode&), double lowest, double highest = HUGE_VAL) {
  return [=](const YamlNode& scalar) -> absl::StatusOr<Number> {
    RR_ASSIGN_OR_RETURN(const Number value, convert(scalar));
    if (value >= lowest && value <= highest) return value;
    if (highest == HUGE_VAL) return InvalidArgument("must be {} or more, got {}", lowest, value);
    return InvalidArgument("must be from {} to {}, got {}", lowest, highest, value);
  };
}

}  // namespace replayring
