#include "server/config/config.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "absl/strings/ascii.h"
#include "core/base/sizes.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/os/files.h"
#include "core/request/choices.h"
#include "core/request/schema.h"
#include "server/config/numbers.h"
#include "server/config/yaml_tree.h"
#include "wire/address.h"

namespace replayring {
namespace {

constexpr int kMaxNesting = 16;

absl::Status Blame(const YamlEntry& entry, const absl::Status& status) {
  return Within(fmt::format("line {}, {}", entry.line, entry.key), status);
}

absl::Status Expected(const YamlEntry& entry, std::string_view what) {
  return Blame(entry, InvalidArgument("expected {}", what));
}

absl::Status ExpectMap(const YamlEntry& entry) {
  return entry.value->type == YamlType::kMap ? absl::OkStatus() : Expected(entry, "lines of the form `key: value`");
}

using Reader = std::function<absl::Status(const YamlEntry&)>;

struct Key {
  std::string name;
  Reader read;
  bool required = false;
};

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

// Converts a name or a path. Without quotes, punctuation at its edges is far more likely a slip than a part of it.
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

absl::StatusOr<std::string> AsAddress(const YamlNode& scalar) {
  RR_RETURN_IF_ERROR(ParseHostPort(scalar.text).status());
  return AsText(scalar);
}

absl::StatusOr<bool> AsBool(const YamlNode& scalar) {
  if (scalar.type == YamlType::kTrue || scalar.type == YamlType::kFalse) return scalar.type == YamlType::kTrue;
  return InvalidArgument("expected true or false without quotes, got {}", Quote(scalar.text));
}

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

constexpr auto kAsInteger = AsNumeric<ParseInteger>;
constexpr auto kAsNumber = AsNumeric<ParseNumber>;
constexpr auto kAsSeconds = AsNumeric<ParseSeconds>;
constexpr auto kAsSize = AsNumeric<ParseSize>;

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

// Converts a word that may be in any letter case.
absl::StatusOr<std::string> AsWord(const YamlNode& scalar) { return absl::AsciiStrToLower(scalar.text); }

template <typename Enum>
absl::StatusOr<Enum> AsChoice(const YamlNode& scalar) {
  return ParseChoice<Enum>(absl::AsciiStrToLower(scalar.text));
}

absl::StatusOr<DType> AsDType(const YamlNode& scalar) { return ParseDType(scalar.text); }

absl::StatusOr<std::string> AsShmAccess(const YamlNode& scalar) {
  const std::vector<std::string> words = {"user", "group", "all", "none"};
  const auto word = std::ranges::find(words, absl::AsciiStrToLower(scalar.text));
  if (word != words.end()) return *word;
  return InvalidArgument("must be one of {}, got {}", QuoteList(words), Quote(scalar.text));
}

absl::Status ReadShape(const YamlEntry& list, Shape& shape) {
  if (list.value->type != YamlType::kList) return Expected(list, "a list in square brackets, such as [84, 84]");
  if (std::ssize(list.value->entries) > kMaxRank) return Expected(list, fmt::format("at most {} axes", kMaxRank));
  for (const YamlEntry& size : list.value->entries) {
    RR_RETURN_IF_ERROR(Into(shape.emplace_back(), Between(kAsInteger, 1))({list.key, size.line, size.value}));
  }
  return absl::OkStatus();
}

// Each entry is a dtype, a map with a dtype and a shape, or a group of further entries.
absl::Status ReadFields(const YamlEntry& group, const std::string& prefix, int depth, std::vector<Field>& fields) {
  if (depth > kMaxNesting) return Expected(group, fmt::format("at most {} levels of nesting", kMaxNesting));
  RR_RETURN_IF_ERROR(ExpectMap(group));
  if (group.value->entries.empty()) return Expected(group, "at least one field");
  for (const YamlEntry& entry : group.value->entries) {
    if (std::ssize(fields) == kMaxFields) return Expected(entry, fmt::format("at most {} fields", kMaxFields));
    const YamlNode& value = *entry.value;
    const bool is_map = value.type == YamlType::kMap;
    const YamlEntry* const axes = value.Find("shape");
    if (is_map && value.Find("dtype") == nullptr && (axes == nullptr || axes->value->type != YamlType::kList)) {
      RR_RETURN_IF_ERROR(ReadFields(entry, prefix + entry.key + "/", depth + 1, fields));
      continue;
    }
    Field& field = fields.emplace_back(Field{.name = prefix + entry.key});
    const Reader dtype = Into(field.dtype, AsDType);
    const Reader shape = [&](const YamlEntry& list) { return ReadShape(list, field.shape); };
    if (!is_map && value.text.empty()) return Expected(entry, "a dtype, or {dtype: ..., shape: [...]}");
    const std::vector<Key> keys = {{"dtype", dtype, true}, {"shape", shape}};
    RR_RETURN_IF_ERROR(is_map ? ReadKeys(entry, keys) : dtype(entry));
  }
  return absl::OkStatus();
}

absl::Status ReadSampler(const YamlEntry& entry, Sampler& sampler) {
  const YamlEntry* const type_entry = entry.value->Find("type");
  const std::string type = type_entry != nullptr ? absl::AsciiStrToLower(type_entry->value->text) : "";
  const Key type_key{"type", [](const YamlEntry& /*read_above*/) { return absl::OkStatus(); }};
  if (type == "queue") {
    Queue& queue = sampler.kind.emplace<Queue>();
    return ReadKeys(entry, {type_key,
                            {"length", Into(queue.length, kAsInteger), true},
                            {"period", Into(queue.period, kAsInteger), true},
                            {"boundary", Into(queue.boundary, AsChoice<Boundary>)},
                            {"history", Into(queue.history, kAsInteger)},
                            {"on_full", Into(queue.on_full, AsChoice<OnFull>)}});
  }
  if (type != "prioritized") return Expected(entry, "`type: prioritized` or `type: queue`, with its settings");
  Prioritized& prioritized = sampler.kind.emplace<Prioritized>();
  return ReadKeys(entry, {type_key,
                          {"length", Into(prioritized.length, kAsInteger)},
                          {"n_step", Into(prioritized.n_step, kAsInteger)},
                          {"boundary", Into(prioritized.boundary, AsChoice<Boundary>)},
                          {"period", Into(prioritized.period, kAsInteger)},
                          {"history", Into(prioritized.history, kAsInteger)},
                          {"alpha", Into(prioritized.alpha, kAsNumber)}});
}

absl::Status ReadSamplers(const YamlEntry& map, std::vector<Sampler>& samplers) {
  if (map.value->type == YamlType::kNull) return absl::OkStatus();
  RR_RETURN_IF_ERROR(ExpectMap(map));
  for (const YamlEntry& entry : map.value->entries) {
    RR_RETURN_IF_ERROR(ReadSampler(entry, samplers.emplace_back(Sampler{entry.key, {}})));
  }
  return absl::OkStatus();
}

absl::Status ReadLimiter(const YamlEntry& map, std::optional<SamplesPerInsert>& result) {
  if (map.value->type == YamlType::kNull) return absl::OkStatus();
  SamplesPerInsert& limiter = result.emplace();
  return ReadKeys(map, {{"ratio", Into(limiter.ratio, kAsNumber), true},
                        {"unit", Into(limiter.unit, AsChoice<SampleUnit>)},
                        {"tolerance", Into(limiter.tolerance, kAsNumber), true}});
}

absl::Status ReadTable(const YamlEntry& map, Table& table) {
  RR_RETURN_IF_ERROR(
      ReadKeys(map, {{"name", Into(table.name, AsText), true},
                     {"fields", [&](const YamlEntry& group) { return ReadFields(group, "", 1, table.fields); }, true},
                     {"num_envs", Into(table.num_envs, kAsInteger), true},
                     {"capacity", Into(table.capacity, kAsInteger), true},
                     {"device", Into(table.device, AsWord)},
                     {"min_steps", Into(table.min_steps, kAsInteger)},
                     {"samplers", [&](const YamlEntry& entry) { return ReadSamplers(entry, table.samplers); }},
                     {"limiter", [&](const YamlEntry& entry) { return ReadLimiter(entry, table.limiter); }}}));
  return Within(fmt::format("line {}", map.line), table.Validate());
}

absl::Status ReadTables(const YamlEntry& list, std::vector<Table>& tables) {
  if (list.value->type == YamlType::kNull) return absl::OkStatus();
  if (list.value->type != YamlType::kList)
    return Expected(list, "a list, in which each table starts with `- name: ...`");
  if (std::ssize(list.value->entries) > kMaxTables) return Expected(list, fmt::format("at most {} tables", kMaxTables));
  std::map<std::string, int> lines;
  for (const YamlEntry& item : list.value->entries) {
    Table& table = tables.emplace_back();
    RR_RETURN_IF_ERROR(ReadTable({list.key, item.line, item.value}, table));
    if (const auto [first, is_new] = lines.try_emplace(table.name, item.line); !is_new) {
      return InvalidArgument("line {}: {} is given twice, first on line {}", item.line, Label(table), first->second);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ServerConfig> ParseConfig(const std::string& text) {
  RR_ASSIGN_OR_RETURN(const YamlEntry root, ParseYaml(text));
  if (root.value->type == YamlType::kNull) {
    return InvalidArgument(
        "line 1: the file has no settings, and may have been cut short; if none are wanted, write `tables: []`");
  }
  ServerConfig config;
  ServerOptions& options = config.options;
  RR_RETURN_IF_ERROR(
      ReadKeys({"the file", root.line, root.value},
               {{"listen", Into(options.address, AsAddress)},
                {"metrics_listen", Into(options.metrics_address, AsAddress)},
                {"allow_unauthenticated", Into(options.allow_unauthenticated, AsBool)},
                {"shm_socket", Into(options.shm_socket, AsText)},
                {"shm_access", Into(options.shm_access, AsShmAccess)},
                {"memory_limit", Into(options.memory_limit, kAsSize)},
                {"threads", Into(options.threads, Between(kAsInteger, 1, kMaxThreads))},
                {"lease_timeout", Into(options.lease_timeout, Between(kAsSeconds, kMinLeaseSeconds, kMaxLeaseSeconds))},
                {"checkpoint_dir", Into(options.checkpoint_dir, AsText)},
                {"checkpoint_interval", Into(options.checkpoint_interval, Between(kAsSeconds, 0))},
                {"checkpoint_keep", Into(options.checkpoint_keep, Between(kAsInteger, 1))},
                {"restore", Into(options.restore, AsText)},
                {"token_file", Into(options.token_file, AsText)},
                {"tls_cert", Into(options.tls_cert, AsText)},
                {"tls_key", Into(options.tls_key, AsText)},
                {"tls_client_ca", Into(options.tls_client_ca, AsText)},
                {"max_connections", Into(options.max_connections, Between(kAsInteger, 1, kMaxConnections))},
                {"transit_limit", Into(options.transit_limit, kAsSize)},
                {"tables", [&](const YamlEntry& list) { return ReadTables(list, config.tables); }}}));
  return config;
}

absl::StatusOr<ServerConfig> LoadConfig(const std::filesystem::path& path) {
  const std::string label = "config " + Quote(path.string());
  RR_ASSIGN_OR_RETURN(const std::string text, ReadUserFile("config", path));
  absl::StatusOr<ServerConfig> config = ParseConfig(text);
  if (!config.ok()) return Within(label, config.status());
  return config;
}

}  // namespace replayring
