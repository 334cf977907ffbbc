#include "server/config/yaml_keys.h"

#include <algorithm>

#include "core/base/text.h"

namespace replayring {
namespace {

// Two joined lines, or a misplaced quote in `{...}`, can leave a key inside the value of the key before it.
absl::Status RefuseSwallowedKey(const YamlEntry& entry, const std::vector<Key>& keys) {
  const std::string& text = entry.value->text;
  if (text.find(':') == std::string::npos) return absl::OkStatus();
  for (const Key& key : keys) {
    for (const char* const before : {" ", ","}) {
      if (text.find(before + key.name + (entry.value->quoted ? ": " : ":")) == std::string::npos) continue;
      return Blame(entry, InvalidArgument("the value has the key {} inside it; is a line break or a quote missing?",
                                          Quote(key.name)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Blame(const YamlEntry& entry, const absl::Status& status) {
  return Within(fmt::format("line {}, {}", entry.line, entry.key), status);
}

absl::Status Expected(const YamlEntry& entry, std::string_view what) {
  return Blame(entry, InvalidArgument("expected {}", what));
}

absl::Status ExpectMap(const YamlEntry& entry) {
  return entry.value->type == YamlType::kMap ? absl::OkStatus() : Expected(entry, "lines of the form `key: value`");
}

absl::Status ReadKeys(const YamlEntry& map, const std::vector<Key>& keys) {
  RR_RETURN_IF_ERROR(ExpectMap(map));
  for (const YamlEntry& entry : map.value->entries) {
    const auto key = std::ranges::find(keys, entry.key, &Key::name);
    if (key == keys.end()) {
      std::vector<std::string> names;
      std::ranges::transform(keys, std::back_inserter(names), &Key::name);
      return InvalidArgument("line {}: unknown key {}; expected {}", entry.line, Quote(entry.key), QuoteList(names));
    }
    RR_RETURN_IF_ERROR(RefuseSwallowedKey(entry, keys));
    RR_RETURN_IF_ERROR(key->read(entry));
  }
  for (const Key& key : keys) {
    if (key.required && map.value->Find(key.name) == nullptr) return Expected(map, "the key " + Quote(key.name));
  }
  return absl::OkStatus();
}

// Without quotes, punctuation at the edges of the text is far more likely a slip than a part of it.
absl::StatusOr<std::string> AsText(const YamlNode& scalar) {
  RR_RETURN_IF_ERROR(CheckIsText(scalar));
  const std::string& text = scalar.text;
  if (scalar.quoted) return text;
  for (const char* const mark : {"\"", "'", ",", "\u2018", "\u2019", "\u201c", "\u201d"}) {
    if (text.starts_with(mark) || text.ends_with(mark)) {
      return InvalidArgument("{} has a stray {}; remove it, or put the text in straight quotes", Quote(text), mark);
    }
  }
  if (text.find("# ") != std::string::npos) {
    return InvalidArgument("a comment needs a space before its #; if {} is all text, quote it", Quote(text));
  }
  return text;
}

absl::StatusOr<bool> AsBool(const YamlNode& scalar) {
  if (scalar.type == YamlType::kTrue || scalar.type == YamlType::kFalse) return scalar.type == YamlType::kTrue;
  return InvalidArgument("expected true or false without quotes, got {}", Quote(scalar.text));
}

}  // namespace replayring
