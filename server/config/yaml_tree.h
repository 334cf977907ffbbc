// Turns YAML text into a tree that has the meaning PyYAML would give it. The parts of YAML that let a typing mistake
// hide a setting are refused: values over several lines, tags, repeated keys and further documents.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace replayring {

// A scalar in quotes is always kText. The type of any other scalar follows from its spelling, by PyYAML's rules.
enum class YamlType : uint8_t { kMap, kList, kText, kNull, kTrue, kFalse, kNumber, kDate, kSymbol };

struct YamlNode;

// A value at one place in the file. An alias shares its node with the anchor that it names.
struct YamlEntry {
  std::string key;  // The key is empty for an item of a list, and for the whole document.
  int line = 0;     // This is the line of the key, or of the value if there is no key. The first line is 1.
  std::shared_ptr<const YamlNode> value;
};

struct YamlNode {
  YamlType type = YamlType::kNull;
  std::string text = {};  // A scalar's text is UTF-8 without control characters.
  bool quoted = false;
  // These are the items of a list, or the entries of a map with its merge keys (`<<`) already applied.
  std::vector<YamlEntry> entries = {};

  // Returns the entry of a map that has this key, or null.
  const YamlEntry* Find(std::string_view key) const;
};

// Parses UTF-8, or UTF-16 with a byte order mark. Text without a document gives a kNull node. The tree has no cycles,
// and its size is bounded even with every alias expanded. Every error starts with the line that it is about.
absl::StatusOr<YamlEntry> ParseYaml(std::string_view text);

// Returns an error that advises quotes if PyYAML would read this scalar as anything but text.
absl::Status CheckIsText(const YamlNode& scalar);

}  // namespace replayring
