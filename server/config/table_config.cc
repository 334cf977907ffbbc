#include "server/config/table_config.h"

#include <fmt/ranges.h>

#include <map>

#include "absl/strings/ascii.h"
#include "core/base/sizes.h"
#include "core/base/text.h"
#include "core/request/reflection.h"
#include "core/request/schema.h"
#include "core/request/settings.h"
#include "server/config/yaml_keys.h"

namespace replayring {
namespace {

constexpr int kMaxNesting = 16;

// Maps the name of a setting to a reader that replaces the usual one. An empty reader removes the setting's key.
using OwnReaders = std::map<std::string, Reader>;

std::vector<Key> KeysOf(SettingsMessage& message, const OwnReaders& own = {});

// Converts a word that may be in any letter case.
absl::StatusOr<std::string> AsWord(const YamlNode& scalar) { return absl::AsciiStrToLower(scalar.text); }

absl::StatusOr<SettingValue> AsValueOf(const Setting& setting, const YamlNode& scalar) {
  switch (setting.cpp_type()) {
    case Setting::CPPTYPE_BOOL:
      return AsBool(scalar);
    case Setting::CPPTYPE_INT64:
      return kAsInteger(scalar);
    case Setting::CPPTYPE_DOUBLE:
      return kAsNumber(scalar);
    case Setting::CPPTYPE_ENUM:
      return AsWord(scalar);
    default:
      return AsText(scalar);
  }
}

// Reads a setting that is not a list, or one item of a list.
absl::Status ReadValue(const YamlEntry& entry, SettingsMessage& message, const Setting& setting) {
  if (setting.message_type() != nullptr) {
    if (entry.value->type == YamlType::kNull) return absl::OkStatus();
    return ReadKeys(entry, KeysOf(AddMessage(message, setting)));
  }
  SettingValue value;
  RR_RETURN_IF_ERROR(Into(value, [&](const YamlNode& scalar) { return AsValueOf(setting, scalar); })(entry));
  return Blame(entry, AddValue(message, setting, value));
}

absl::Status ReadSetting(const YamlEntry& entry, SettingsMessage& message, const Setting& setting) {
  if (!setting.is_repeated()) return ReadValue(entry, message, setting);
  if (entry.value->type != YamlType::kList) return Expected(entry, "a list in square brackets");
  for (const YamlEntry& item : entry.value->entries) {
    RR_RETURN_IF_ERROR(ReadValue({entry.key, item.line, item.value}, message, setting));
  }
  return absl::OkStatus();
}

std::vector<Key> KeysOf(SettingsMessage& message, const OwnReaders& own) {
  std::vector<Key> keys;
  for (const Setting* setting : SettingsOf(*message.GetDescriptor())) {
    const Reader usual = [&message, setting](const YamlEntry& entry) { return ReadSetting(entry, message, *setting); };
    const auto replaced = own.find(NameOf(*setting));
    const Reader& read = replaced != own.end() ? replaced->second : usual;
    if (read) keys.push_back({NameOf(*setting), read, IsRequired(*setting)});
  }
  return keys;
}

// Validation checks the same limits again, but cannot name the line.
absl::Status ReadShape(const YamlEntry& list, v1::Field& field) {
  if (list.value->type != YamlType::kList) return Expected(list, "a list in square brackets, such as [84, 84]");
  if (std::ssize(list.value->entries) > kMaxRank) return Expected(list, fmt::format("at most {} axes", kMaxRank));
  for (const YamlEntry& size : list.value->entries) {
    RR_RETURN_IF_ERROR(Into(*field.mutable_shape()->Add(), Between(kAsInteger, 1))({list.key, size.line, size.value}));
  }
  return absl::OkStatus();
}

absl::Status ReadField(const YamlEntry& entry, v1::Field& field) {
  if (entry.value->type == YamlType::kMap) {
    const Reader shape = [&](const YamlEntry& list) { return ReadShape(list, field); };
    return ReadKeys(entry, KeysOf(field, {{"name", nullptr}, {"shape", shape}}));
  }
  if (entry.value->text.empty()) return Expected(entry, "a dtype, or {dtype: ..., shape: [...]}");
  return ReadSetting(entry, field, *v1::Field::descriptor()->FindFieldByName("dtype"));
}

// Each entry is a dtype, a map with a dtype and a shape, or a group of further entries.
absl::Status ReadFields(const YamlEntry& group, const std::string& prefix, int depth, v1::Table& table) {
  if (depth > kMaxNesting) return Expected(group, fmt::format("at most {} levels of nesting", kMaxNesting));
  RR_RETURN_IF_ERROR(ExpectMap(group));
  if (group.value->entries.empty()) return Expected(group, "at least one field");
  for (const YamlEntry& entry : group.value->entries) {
    if (table.fields_size() == kMaxFields) return Expected(entry, fmt::format("at most {} fields", kMaxFields));
    const YamlNode& value = *entry.value;
    const bool is_map = value.type == YamlType::kMap;
    const YamlEntry* const axes = value.Find("shape");
    if (is_map && value.Find("dtype") == nullptr && (axes == nullptr || axes->value->type != YamlType::kList)) {
      RR_RETURN_IF_ERROR(ReadFields(entry, prefix + entry.key + "/", depth + 1, table));
      continue;
    }
    v1::Field& field = *table.add_fields();
    field.set_name(prefix + entry.key);
    RR_RETURN_IF_ERROR(ReadField(entry, field));
  }
  return absl::OkStatus();
}

// The key `type` chooses a field of the sampler's `kind`, and the other keys are the settings of that field's message.
absl::Status ReadSampler(const YamlEntry& entry, v1::Sampler& sampler) {
  sampler.set_name(entry.key);
  const YamlEntry* const type = entry.value->Find("type");
  std::vector<std::string> known;
  for (const Setting* kind : SettingsOf(*v1::Sampler::descriptor())) {
    if (kind->real_containing_oneof() == nullptr) continue;
    if (type != nullptr && absl::AsciiStrToLower(type->value->text) == NameOf(*kind)) {
      std::vector<Key> keys = KeysOf(AddMessage(sampler, *kind));
      keys.insert(keys.begin(), {"type", [](const YamlEntry& /*read_above*/) { return absl::OkStatus(); }});
      return ReadKeys(entry, keys);
    }
    known.push_back(fmt::format("`type: {}`", NameOf(*kind)));
  }
  return Expected(entry, fmt::format("{}, with its settings", fmt::join(known, " or ")));
}

absl::Status ReadSamplers(const YamlEntry& map, v1::Table& table) {
  if (map.value->type == YamlType::kNull) return absl::OkStatus();
  RR_RETURN_IF_ERROR(ExpectMap(map));
  for (const YamlEntry& entry : map.value->entries) RR_RETURN_IF_ERROR(ReadSampler(entry, *table.add_samplers()));
  return absl::OkStatus();
}

absl::StatusOr<Table> ReadTable(const YamlEntry& map) {
  v1::Table table;
  const OwnReaders own = {{"fields", [&](const YamlEntry& group) { return ReadFields(group, "", 1, table); }},
                          {"samplers", [&](const YamlEntry& samplers) { return ReadSamplers(samplers, table); }},
                          {"device", Into(*table.mutable_device(), AsWord)}};
  RR_RETURN_IF_ERROR(ReadKeys(map, KeysOf(table, own)));
  return Within(fmt::format("line {}", map.line), DecodeTable(table));
}

}  // namespace

absl::Status ReadTables(const YamlEntry& list, std::vector<Table>& tables) {
  if (list.value->type == YamlType::kNull) return absl::OkStatus();
  if (list.value->type != YamlType::kList)
    return Expected(list, "a list, in which each table starts with `- name: ...`");
  if (std::ssize(list.value->entries) > kMaxTables) return Expected(list, fmt::format("at most {} tables", kMaxTables));
  std::map<std::string, int> lines;
  for (const YamlEntry& item : list.value->entries) {
    RR_ASSIGN_OR_RETURN(tables.emplace_back(), ReadTable({list.key, item.line, item.value}));
    const Table& table = tables.back();
    if (const auto [first, is_new] = lines.try_emplace(table.name, item.line); !is_new) {
      return InvalidArgument("line {}: {} is given twice, first on line {}", item.line, Label(table), first->second);
    }
  }
  return absl::OkStatus();
}

}  // namespace replayring
