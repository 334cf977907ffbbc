#include "server/config/yaml_tree.h"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {
namespace {

constexpr int kMaxDepth = 32;
constexpr int64_t kMaxValues = 1'000'000;  // An alias counts as all the keys and values that it stands for.
constexpr size_t kMaxScalarBytes = 4096;   // No path on Linux is longer.
// Text copied from a web page often has this for indentation, or after a colon. YAML takes it for part of a word.
constexpr std::string_view kNoBreakSpace = "\u00a0";

int LineOf(const yaml_mark_t& mark) { return static_cast<int>(mark.line) + 1; }

std::string_view View(const yaml_char_t* text) { return text != nullptr ? reinterpret_cast<const char*>(text) : ""; }

// libyaml leaves the type of an unquoted scalar to its caller. These are the rules of YAML 1.1 as PyYAML applies them.
YamlType TypeOfUnquoted(const std::string& text) {
  const auto among = [&](std::initializer_list<std::string_view> words) { return std::ranges::count(words, text) > 0; };
  if (among({"", "~", "null", "Null", "NULL"})) return YamlType::kNull;
  if (among({"true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON"})) return YamlType::kTrue;
  if (among({"false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF"})) return YamlType::kFalse;
  if (among({"<<", "="})) return YamlType::kSymbol;
  if (text.find_first_of("+-.0123456789") != 0) return YamlType::kText;

  static const std::regex integer(R"([-+]?(0[0-7_]*|0b[01_]+|0x[\da-fA-F_]+|[1-9][\d_]*(:[0-5]?\d)*))");
  static const std::regex real(R"(([-+]?\d[\d_]*\.|\.\d)[\d_]*([eE][-+]\d+)?|[-+]?\d[\d_]*(:[0-5]?\d)+\.[\d_]*)"
                               R"(|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))");
  static const std::regex date(R"(\d{4}-\d\d-\d\d|\d{4}-\d\d?-\d\d?([Tt]| +)\d\d?:\d\d:\d\d(\.\d*)?)"
                               R"(( *(Z|[-+]\d\d?(:\d\d)?))?)");
  if (std::regex_match(text, integer) || std::regex_match(text, real)) return YamlType::kNumber;
  return std::regex_match(text, date) ? YamlType::kDate : YamlType::kText;
}

absl::StatusOr<YamlNode> ScalarOf(const yaml_event_t& event) {
  const auto& scalar = event.data.scalar;
  const std::string text(reinterpret_cast<const char*>(scalar.value), scalar.length);
  const bool quoted = scalar.style != YAML_PLAIN_SCALAR_STYLE;
  if (scalar.style == YAML_LITERAL_SCALAR_STYLE || scalar.style == YAML_FOLDED_SCALAR_STYLE) {
    return InvalidArgument("`|` and `>` make text of the lines below them; write the value on one line");
  }
  if (!quoted && text.find(kNoBreakSpace) != std::string::npos) {
    return InvalidArgument("has a no-break space; use an ordinary one, or quote the text");
  }
  if (event.end_mark.line != event.start_mark.line) {
    return InvalidArgument("a value starts here and runs on to line {}, but must fit on one line; {}",
                           LineOf(event.end_mark),
                           quoted ? "is its closing quote missing?" : "check the indentation and the colons");
  }
  if (text.size() > kMaxScalarBytes) return InvalidArgument("a value may have at most {} bytes", kMaxScalarBytes);
  if (!IsPrintable(text)) return InvalidArgument("{} has a control character", Quote(text));
  return YamlNode{.type = quoted ? YamlType::kText : TypeOfUnquoted(text), .text = text, .quoted = quoted};
}

// Returns the entries of a map whose own are `own`, and whose `<<` key has the value `merge`. As in PyYAML, the map's
// own keys win over merged ones, an earlier map of a list wins over a later one, and the last map's keys come first.
absl::StatusOr<std::vector<YamlEntry>> Merge(const YamlEntry& merge, const std::vector<YamlEntry>& own) {
  std::vector<YamlEntry> merged;
  std::map<std::string, size_t> positions;
  const auto overlay = [&](const std::vector<YamlEntry>& entries) {
    for (const YamlEntry& entry : entries) {
      const auto [position, is_new] = positions.try_emplace(entry.key, merged.size());
      (is_new ? merged.emplace_back() : merged[position->second]) = entry;
    }
  };
  std::vector<YamlEntry> sources = merge.value->type == YamlType::kList ? merge.value->entries : std::vector{merge};
  std::ranges::reverse(sources);
  for (const YamlEntry& source : sources) {
    if (source.value->type != YamlType::kMap) {
      return InvalidArgument("line {}: `<<` takes a map such as *common, or a list of maps", merge.line);
    }
    overlay(source.value->entries);
  }
  overlay(own);
  return merged;
}

// libyaml reports a character that it cannot decode by its offset in bytes, and not by its line.
int LineAtOffset(std::string_view text, size_t offset, yaml_encoding_t encoding) {
  const std::string_view newline = encoding == YAML_UTF16LE_ENCODING   ? std::string_view("\n\0", 2)
                                   : encoding == YAML_UTF16BE_ENCODING ? std::string_view("\0\n", 2)
                                                                       : "\n";
  int line = 1;
  for (size_t at = 0; at < std::min(offset, text.size()); at += newline.size()) {
    if (text.substr(at).starts_with(newline)) ++line;
  }
  return line;
}

absl::Status SyntaxError(const yaml_parser_t& parser, std::string_view text) {
  RR_CHECK(parser.error != YAML_MEMORY_ERROR);
  if (parser.error == YAML_READER_ERROR) {
    return InvalidArgument("line {}: not text: {}; save the file as UTF-8",
                           LineAtOffset(text, parser.problem_offset, parser.encoding), parser.problem);
  }
  int line = LineOf(parser.problem_mark);
  std::string problem = parser.problem;
  if (parser.context != nullptr) {
    const int start = LineOf(parser.context_mark);
    problem += fmt::format(" {}", parser.context);
    // The scanner notices an unclosed quote or a missing colon only later, so the start is the place to look.
    if (parser.error == YAML_SCANNER_ERROR && problem.find("tab character") == std::string::npos) line = start;
    if (line != start) problem += fmt::format(" that starts on line {}", start);
  }
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  const char* const hint = has("\n\t")  ? "; indent with spaces, not tabs"
                           : has("```") ? "; remove the Markdown fence (```)"
                           : has(kNoBreakSpace)
                               ? "; the file has a no-break space, which YAML does not take for a space"
                               : "";
  return InvalidArgument("line {}: not valid YAML: {}{}", line, problem, hint);
}

// Builds the tree from libyaml's events. libyaml's own loader has no limits, and does not know merge keys.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string_view text) : text_(text) {
    RR_CHECK(yaml_parser_initialize(&parser_) != 0);
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()), text.size());
  }
  TreeBuilder(const TreeBuilder&) = delete;
  TreeBuilder& operator=(const TreeBuilder&) = delete;
  ~TreeBuilder() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  absl::StatusOr<YamlEntry> ReadDocument() {
    RR_RETURN_IF_ERROR(Advance());  // The stream starts.
    RR_RETURN_IF_ERROR(Advance());  // The document starts, if there is one.
    if (event_.type == YAML_STREAM_END_EVENT) return YamlEntry{"", 1, std::make_shared<YamlNode>()};
    RR_RETURN_IF_ERROR(Advance());
    RR_ASSIGN_OR_RETURN(YamlEntry root, ReadValue(1));
    RR_RETURN_IF_ERROR(Advance());  // This steps over the end of the document.
    if (event_.type != YAML_STREAM_END_EVENT) {
      return InvalidArgument("line {}: expected one YAML document, but another starts here", line());
    }
    return root;
  }

 private:
  struct Anchor {
    std::shared_ptr<const YamlNode> node;  // The node is null until all of it has been read.
    int64_t values = 0;
  };

  int line() const { return LineOf(event_.start_mark); }

  absl::Status Advance() {
    yaml_event_delete(&event_);
    return yaml_parser_parse(&parser_, &event_) != 0 ? absl::OkStatus() : SyntaxError(parser_, text_);
  }

  absl::Status CountValues(int64_t count) {
    values_ += count;
    if (values_ <= kMaxValues) return absl::OkStatus();
    return InvalidArgument("line {}: with its aliases expanded, the file has more than {} values", line(), kMaxValues);
  }

  // Reads the value that starts at the current event, and advances to the event after it.
  absl::StatusOr<YamlEntry> ReadValue(int depth) {
    YamlEntry entry{"", line(), nullptr};
    RR_ASSIGN_OR_RETURN(entry.value, event_.type == YAML_ALIAS_EVENT ? ReadAlias() : ReadNode(depth));
    RR_RETURN_IF_ERROR(Advance());
    return entry;
  }

  absl::StatusOr<std::shared_ptr<const YamlNode>> ReadAlias() {
    const std::string name(View(event_.data.alias.anchor));
    const auto anchor = anchors_.find(name);
    if (anchor == anchors_.end()) return InvalidArgument("line {}: no anchor {} comes before it", line(), Quote(name));
    if (anchor->second.node == nullptr) {
      return InvalidArgument("line {}: the alias {} is inside the value that it names", line(), Quote(name));
    }
    RR_RETURN_IF_ERROR(CountValues(anchor->second.values));
    return anchor->second.node;
  }

  absl::StatusOr<std::shared_ptr<const YamlNode>> ReadNode(int depth) {
    const bool is_scalar = event_.type == YAML_SCALAR_EVENT;
    const bool is_list = event_.type == YAML_SEQUENCE_START_EVENT;
    const auto labels = [](const auto& data) { return std::pair(std::string(View(data.anchor)), View(data.tag)); };
    const auto [name, tag] = is_scalar ? labels(event_.data.scalar)
                             : is_list ? labels(event_.data.sequence_start)
                                       : labels(event_.data.mapping_start);
    if (!tag.empty()) return InvalidArgument("line {}: `!` starts a YAML tag; remove it, or quote the text", line());
    if (depth > kMaxDepth) return InvalidArgument("line {}: nested more than {} levels deep", line(), kMaxDepth);
    if (!name.empty() && !anchors_.try_emplace(name).second) {
      return InvalidArgument("line {}: the anchor {} is given twice", line(), Quote(name));
    }
    const int64_t values_before = values_;
    RR_RETURN_IF_ERROR(CountValues(1));
    RR_ASSIGN_OR_RETURN(YamlNode node, is_scalar ? Within(fmt::format("line {}", line()), ScalarOf(event_))
                                       : is_list ? ReadList(depth)
                                                 : ReadMap(depth));
    auto shared = std::make_shared<const YamlNode>(std::move(node));
    if (!name.empty()) anchors_[name] = {shared, values_ - values_before};
    return shared;
  }

  absl::StatusOr<YamlNode> ReadList(int depth) {
    YamlNode list{.type = YamlType::kList};
    RR_RETURN_IF_ERROR(Advance());
    while (event_.type != YAML_SEQUENCE_END_EVENT) {
      RR_ASSIGN_OR_RETURN(list.entries.emplace_back(), ReadValue(depth + 1));
    }
    return list;
  }

  absl::StatusOr<YamlNode> ReadMap(int depth) {
    YamlNode map{.type = YamlType::kMap};
    YamlEntry merge;
    std::set<std::string> seen;
    RR_RETURN_IF_ERROR(Advance());
    while (event_.type != YAML_MAPPING_END_EVENT) {
      RR_ASSIGN_OR_RETURN(const YamlEntry key, ReadValue(depth + 1));
      const std::string& name = key.value->text;
      const bool is_merge = key.value->type == YamlType::kSymbol && name == "<<";
      if (name.empty() || std::ssize(name) > kMaxNameBytes) {
        return InvalidArgument("line {}: a key must be text of 1 to {} bytes", key.line, kMaxNameBytes);
      }
      if (!is_merge) RR_RETURN_IF_ERROR(Within(fmt::format("line {}", key.line), CheckIsText(*key.value)));
      if (!seen.insert(name).second) {
        return InvalidArgument("line {}, {}: given twice{}", key.line, name,
                               is_merge ? "; to merge several maps, write `<<: [*first, *second]`" : "");
      }
      RR_ASSIGN_OR_RETURN(const YamlEntry value, ReadValue(depth + 1));
      (is_merge ? merge : map.entries.emplace_back()) = {name, key.line, value.value};
    }
    if (merge.value != nullptr) {
      RR_ASSIGN_OR_RETURN(map.entries, Merge(merge, map.entries));
    }
    return map;
  }

  const std::string_view text_;
  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Anchor> anchors_;
  int64_t values_ = 0;
};

}  // namespace

const YamlEntry* YamlNode::Find(std::string_view key) const {
  const auto found = std::ranges::find(entries, key, &YamlEntry::key);
  return found != entries.end() ? &*found : nullptr;
}

absl::StatusOr<YamlEntry> ParseYaml(std::string_view text) { return TreeBuilder(text).ReadDocument(); }

absl::Status CheckIsText(const YamlNode& scalar) {
  if (scalar.type == YamlType::kText) return absl::OkStatus();
  const char* const meaning = scalar.type == YamlType::kNull     ? "no value"
                              : scalar.type == YamlType::kTrue   ? "true"
                              : scalar.type == YamlType::kFalse  ? "false"
                              : scalar.type == YamlType::kNumber ? "a number"
                              : scalar.type == YamlType::kDate   ? "a date"
                                                                 : "a symbol";
  return InvalidArgument("YAML reads {} as {}; if it is meant as text, write {}", scalar.text, meaning,
                         Quote(scalar.text));
}

}  // namespace replayring
