#include "server/config.h"

#include <yaml-cpp/yaml.h>

#include <functional>
#include <set>
#include <sstream>

#include "core/choices.h"
#include "core/files.h"
#include "core/sizes.h"
#include "core/status.h"
#include "core/text.h"
#include "server/numbers.h"

namespace replayring {
namespace {

constexpr int kMaxNesting = 16;  // Also ends a group that contains itself through a YAML alias.

// A value, with the key that it is reported by.
struct Entry {
  std::string key;
  int line;
  YAML::Node value;

  absl::Status Blame(const absl::Status& status) const { return Within(fmt::format("line {}, {}", line, key), status); }
  absl::Status Expected(std::string_view what) const { return Blame(InvalidArgument("expected {}", what)); }
};

using Reader = std::function<absl::Status(const Entry&)>;

struct Key {
  std::string name;
  Reader read;
  bool required = false;
};

absl::StatusOr<std::vector<Entry>> EntriesOf(const Entry& map) {
  if (!map.value.IsMap()) return map.Expected("lines of the form `key: value`");
  std::vector<Entry> entries;
  std::set<std::string> seen;
  for (const auto& item : map.value) {
    const Entry& entry = entries.emplace_back(Entry{item.first.Scalar(), item.first.Mark().line + 1, item.second});
    if (!IsPrintable(entry.key) || std::ssize(entry.key) > kMaxNameBytes) {
      return InvalidArgument("line {}: {} is not a short line of UTF-8 text", entry.line, Quote(entry.key));
    }
    if (!seen.insert(entry.key).second) return entry.Blame(InvalidArgument("given twice"));
  }
  return entries;
}

absl::Status ReadKeys(const Entry& map, const std::vector<Key>& keys) {
  RR_ASSIGN_OR_RETURN(const std::vector<Entry> entries, EntriesOf(map));
  for (const Entry& entry : entries) {
    const auto key = std::ranges::find(keys, entry.key, &Key::name);
    if (key == keys.end()) {
      std::vector<std::string> names;
      std::ranges::transform(keys, std::back_inserter(names), &Key::name);
      return InvalidArgument("line {}: unknown key {}; expected {}", entry.line, Quote(entry.key), QuoteList(names));
    }
    RR_RETURN_IF_ERROR(key->read(entry));
  }
  for (const Key& key : keys) {
    if (key.required && !map.value[key.name]) return map.Expected("the key " + Quote(key.name));
  }
  return absl::OkStatus();
}

// Reads one value with `parse` into `target`.
template <typename Target, typename Parse>
Reader Into(Target& target, Parse parse) {
  return [&target, parse](const Entry& entry) {
    if (!entry.value.IsScalar()) return entry.Expected("one value");
    auto parsed = parse(entry.value.Scalar());
    if (!parsed.ok()) return entry.Blame(parsed.status());
    target = *std::move(parsed);
    return absl::OkStatus();
  };
}

absl::StatusOr<std::string> ParseText(const std::string& text) { return text; }

absl::StatusOr<bool> ParseBool(const std::string& text) {
  bool value = false;
  if (YAML::convert<bool>::decode(YAML::Node(text), value)) return value;
  return InvalidArgument("expected true or false, got {}", Quote(text));
}

absl::Status ReadShape(const Entry& entry, Shape& shape) {
  if (!entry.value.IsSequence()) return entry.Expected("a list in square brackets, such as [84, 84]");
  if (entry.value.size() > size_t{kMaxRank}) return entry.Expected(fmt::format("at most {} axes", kMaxRank));
  for (const YAML::Node& size : entry.value) {
    RR_RETURN_IF_ERROR(Into(shape.emplace_back(), ParseInteger)({entry.key, entry.line, size}));
  }
  return absl::OkStatus();
}

// Each entry is a dtype, a map with a dtype and a shape, or a group of further entries.
absl::Status ReadFields(const Entry& group, const std::string& prefix, int depth, std::vector<Field>& fields) {
  if (depth > kMaxNesting) return group.Expected(fmt::format("at most {} levels of nesting", kMaxNesting));
  RR_ASSIGN_OR_RETURN(const std::vector<Entry> entries, EntriesOf(group));
  if (entries.empty()) return group.Expected("at least one field");
  for (const Entry& entry : entries) {
    if (std::ssize(fields) == kMaxFields) return entry.Expected(fmt::format("at most {} fields", kMaxFields));
    const YAML::Node& value = entry.value;
    if (value.IsMap() && !value["dtype"] && !(value["shape"] && value["shape"].IsSequence())) {
      RR_RETURN_IF_ERROR(ReadFields(entry, prefix + entry.key + "/", depth + 1, fields));
      continue;
    }
    Field& field = fields.emplace_back(Field{.name = prefix + entry.key});
    const Reader dtype = Into(field.dtype, ParseDType);
    const Reader shape = [&](const Entry& list) { return ReadShape(list, field.shape); };
    if (!value.IsMap() && !value.IsScalar()) return entry.Expected("a dtype, or {dtype: ..., shape: [...]}");
    const std::vector<Key> keys = {{"dtype", dtype, true}, {"shape", shape}};
    RR_RETURN_IF_ERROR(value.IsMap() ? ReadKeys(entry, keys) : dtype(entry));
  }
  return absl::OkStatus();
}

absl::Status ReadSampler(const Entry& entry, Sampler& sampler) {
  const std::string type = entry.value.IsMap() && entry.value["type"] ? entry.value["type"].Scalar() : "";
  const Key type_key{"type", [](const Entry& /*read_above*/) { return absl::OkStatus(); }};
  if (type == "queue") {
    Queue& queue = sampler.kind.emplace<Queue>();
    return ReadKeys(entry, {type_key,
                            {"length", Into(queue.length, ParseInteger), true},
                            {"period", Into(queue.period, ParseInteger), true},
                            {"boundary", Into(queue.boundary, ParseChoice<Boundary>)},
                            {"history", Into(queue.history, ParseInteger)},
                            {"on_full", Into(queue.on_full, ParseChoice<OnFull>)}});
  }
  if (type != "prioritized") return entry.Expected("`type: prioritized` or `type: queue`, with its settings");
  Prioritized& prioritized = sampler.kind.emplace<Prioritized>();
  return ReadKeys(entry, {type_key,
                          {"length", Into(prioritized.length, ParseInteger)},
                          {"n_step", Into(prioritized.n_step, ParseInteger)},
                          {"boundary", Into(prioritized.boundary, ParseChoice<Boundary>)},
                          {"period", Into(prioritized.period, ParseInteger)},
                          {"history", Into(prioritized.history, ParseInteger)},
                          {"alpha", Into(prioritized.alpha, ParseNumber)}});
}

absl::Status ReadSamplers(const Entry& map, std::vector<Sampler>& samplers) {
  if (map.value.IsNull()) return absl::OkStatus();
  RR_ASSIGN_OR_RETURN(const std::vector<Entry> entries, EntriesOf(map));
  for (const Entry& entry : entries)
    RR_RETURN_IF_ERROR(ReadSampler(entry, samplers.emplace_back(Sampler{entry.key, {}})));
  return absl::OkStatus();
}

absl::Status ReadLimiter(const Entry& map, std::optional<SamplesPerInsert>& result) {
  if (map.value.IsNull()) return absl::OkStatus();
  SamplesPerInsert& limiter = result.emplace();
  return ReadKeys(map, {{"ratio", Into(limiter.ratio, ParseNumber), true},
                        {"unit", Into(limiter.unit, ParseChoice<SampleUnit>)},
                        {"tolerance", Into(limiter.tolerance, ParseNumber), true}});
}

absl::Status ReadTables(const Entry& list, std::vector<Table>& tables) {
  if (list.value.IsNull()) return absl::OkStatus();
  if (!list.value.IsSequence()) return list.Expected("a list, in which each table starts with `- name: ...`");
  if (list.value.size() > size_t{kMaxTables}) return list.Expected(fmt::format("at most {} tables", kMaxTables));
  for (const YAML::Node& node : list.value) {
    const Entry entry{list.key, node.Mark().line + 1, node};
    Table& table = tables.emplace_back();
    RR_RETURN_IF_ERROR(
        ReadKeys(entry, {{"name", Into(table.name, ParseText), true},
                         {"fields", [&](const Entry& group) { return ReadFields(group, "", 1, table.fields); }, true},
                         {"num_envs", Into(table.num_envs, ParseInteger), true},
                         {"capacity", Into(table.capacity, ParseInteger), true},
                         {"device", Into(table.device, ParseText)},
                         {"min_steps", Into(table.min_steps, ParseInteger)},
                         {"samplers", [&](const Entry& map) { return ReadSamplers(map, table.samplers); }},
                         {"limiter", [&](const Entry& map) { return ReadLimiter(map, table.limiter); }}}));
    RR_RETURN_IF_ERROR(Within(fmt::format("line {}", entry.line), table.Validate()));
  }
  return absl::OkStatus();
}

// Text copied from a web page often has these for indentation, or after a colon. YAML takes them for part of a key.
absl::Status RefuseNoBreakSpaces(const std::string& text) {
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    const std::string_view code = std::string_view(line).substr(0, line.find_first_of("#\"'"));
    if (code.find("\u00a0") != std::string_view::npos) {
      return InvalidArgument("line {}: has a no-break space; use an ordinary one, or quote the text", number);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ServerConfig> ParseConfig(const std::string& text) {
  ServerConfig config;
  ServerOptions& options = config.options;
  RR_RETURN_IF_ERROR(RefuseNoBreakSpaces(text));
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    const auto last = std::ranges::find_if_not(documents.rbegin(), documents.rend(), &YAML::Node::IsNull);
    if (last == documents.rend()) return config;
    if (std::ranges::count_if(documents, [](const YAML::Node& document) { return !document.IsNull(); }) > 1) {
      return InvalidArgument("line {}: expected one YAML document, but another starts here", last->Mark().line + 1);
    }
    RR_RETURN_IF_ERROR(ReadKeys({"the file", last->Mark().line + 1, *last},
                                {{"listen", Into(options.address, ParseText)},
                                 {"metrics_listen", Into(options.metrics_address, ParseText)},
                                 {"allow_unauthenticated", Into(options.allow_unauthenticated, ParseBool)},
                                 {"shm_socket", Into(options.shm_socket, ParseText)},
                                 {"shm_access", Into(options.shm_access, ParseText)},
                                 {"memory_limit", Into(options.memory_limit, ParseSize)},
                                 {"threads", Into(options.threads, ParseInteger)},
                                 {"lease_timeout", Into(options.lease_timeout, ParseSeconds)},
                                 {"checkpoint_dir", Into(options.checkpoint_dir, ParseText)},
                                 {"checkpoint_interval", Into(options.checkpoint_interval, ParseSeconds)},
                                 {"checkpoint_keep", Into(options.checkpoint_keep, ParseInteger)},
                                 {"token_file", Into(options.token_file, ParseText)},
                                 {"tls_cert", Into(options.tls_cert, ParseText)},
                                 {"tls_key", Into(options.tls_key, ParseText)},
                                 {"tls_client_ca", Into(options.tls_client_ca, ParseText)},
                                 {"max_connections", Into(options.max_connections, ParseInteger)},
                                 {"transit_limit", Into(options.transit_limit, ParseSize)},
                                 {"tables", [&](const Entry& list) { return ReadTables(list, config.tables); }}}));
  } catch (const YAML::Exception& error) {
    const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
    const char* const hint = has("\n\t")               ? "; indent with spaces, not tabs"
                             : has("```")              ? "; remove the Markdown fence (```)"
                             : has("\r") && !has("\n") ? "; its lines end in a bare CR, and need LF or CRLF"
                                                       : "";
    return InvalidArgument("line {}: not valid YAML: {}{}", error.mark.line + 1, Quote(error.msg), hint);
  }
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
