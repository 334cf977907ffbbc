#include "core/request/describe.h"

#define XXH_INLINE_ALL
#include <fmt/ranges.h>
#include <xxhash.h>

#include <map>

#include "core/base/text.h"
#include "core/request/member_codec.h"
#include "core/request/reflection.h"
#include "core/request/sampler_kinds.h"
#include "core/request/schema.h"
#include "core/request/settings.h"
#include "core/request/table_members.h"

namespace replayring {
namespace {

std::string DescribeMessage(const SettingsMessage& message);

struct ValueDescriber {
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(int64_t value) const { return fmt::to_string(value); }
  std::string operator()(double value) const { return fmt::to_string(value == 0 ? 0.0 : value); }  // Never "-0".
  std::string operator()(const std::string& value) const { return Quote(value); }
  std::string operator()(const SettingsMessage* value) const { return DescribeMessage(*value); }
};

// The result is empty if the setting is left out.
std::string DescribeSetting(const SettingsMessage& message, const Setting& setting) {
  std::vector<std::string> values;
  for (const SettingValue& value : GetValues(message, setting)) values.push_back(std::visit(ValueDescriber(), value));
  const std::string text = fmt::format("{}", fmt::join(values, ", "));
  return setting.is_repeated() ? "[" + text + "]" : text;
}

// The message's own name is left out, because Python and config files give it as a key.
std::string DescribeMessage(const SettingsMessage& message) {
  std::vector<std::string> arguments;
  for (const Setting* setting : SettingsOf(*message.GetDescriptor())) {
    std::string value = DescribeSetting(message, *setting);
    if (value.empty() || setting->name() == "name") continue;
    if (setting->real_containing_oneof() != nullptr) return value;  // A sampler is described as its kind.
    arguments.push_back(NameOf(*setting) + "=" + value);
  }
  return fmt::format("{}({})", std::string(message.GetDescriptor()->name()), fmt::join(arguments, ", "));
}

std::map<std::string, std::string> DescribeItems(const v1::Table& table, const Setting& list) {
  std::map<std::string, std::string> items;
  for (const SettingValue& value : GetValues(table, list)) {
    const SettingsMessage& item = *std::get<const SettingsMessage*>(value);
    items.emplace(NameOf(item), DescribeMessage(item));
  }
  return items;
}

// Compares the items of a list such as `fields` by their names.
std::string DescribeListDifference(const v1::Table& existing, const v1::Table& wanted, const Setting& list) {
  const std::string noun = NameOf(list).substr(0, list.name().size() - 1);
  std::map<std::string, std::string> unmatched = DescribeItems(existing, list);
  for (const auto& [name, item] : DescribeItems(wanted, list)) {
    const auto other = unmatched.extract(name);
    if (other.empty()) return fmt::format("it has no {} {}", noun, Quote(name));
    if (other.mapped() != item) return fmt::format("its {} {} is {}, not {}", noun, Quote(name), other.mapped(), item);
  }
  return unmatched.empty() ? "" : fmt::format("it also has a {} {}", noun, Quote(unmatched.begin()->first));
}

std::string DescribeValueDifference(const v1::Table& existing, const v1::Table& wanted, const Setting& setting) {
  const std::string is = DescribeSetting(existing, setting);
  const std::string should_be = DescribeSetting(wanted, setting);
  if (is == should_be) return "";
  if (is.empty()) return "it has no " + NameOf(setting);
  return fmt::format("its {} is {}, not {}", NameOf(setting), is, should_be.empty() ? "None" : should_be);
}

// The usual way to write a type, float32[8, 4], is easier to read than a field's general description.
std::string DescribeTypeDifference(const Table& existing, const Table& wanted) {
  for (const Field& field : wanted.fields) {
    const auto other = std::ranges::find(existing.fields, field.name, &Field::name);
    if (other == existing.fields.end() || (other->dtype == field.dtype && other->shape == field.shape)) continue;
    return fmt::format("its field {} is {}, not {}", Quote(field.name), FormatType(other->dtype, other->shape),
                       FormatType(field.dtype, field.shape));
  }
  return "";
}

v1::Table ComparableSettings(const Table& table) {
  v1::Table message = EffectiveSettings(table);
  message.clear_name();
  if (const std::optional<int> gpu = GpuIndex(table)) message.set_device(fmt::format("cuda:{}", *gpu));
  return message;
}

}  // namespace

v1::Table EffectiveSettings(const Table& table) {
  v1::Table message;
  EncodeTable(table, message);
  for (v1::Sampler& sampler : *message.mutable_samplers()) KeepEffectiveSettings(sampler);
  return message;
}

std::string Describe(const Sampler& sampler) {
  v1::Sampler message;
  EncodeMembers(sampler, message);
  KeepEffectiveSettings(message);
  return DescribeMessage(message);
}

std::string Describe(const SamplesPerInsert& limiter) {
  v1::SamplesPerInsert message;
  EncodeMembers(limiter, message);
  return DescribeMessage(message);
}

std::string DescribeDifference(const Table& existing, const Table& wanted) {
  std::string difference = DescribeTypeDifference(existing, wanted);
  const v1::Table is = ComparableSettings(existing);
  const v1::Table should_be = ComparableSettings(wanted);
  for (const Setting* setting : SettingsOf(*v1::Table::descriptor())) {
    if (!difference.empty()) break;
    difference = setting->is_repeated() && setting->message_type() != nullptr
                     ? DescribeListDifference(is, should_be, *setting)
                     : DescribeValueDifference(is, should_be, *setting);
  }
  return difference;
}

uint64_t LayoutHash(const Table& table) {
  uint64_t sum = table.num_envs;
  const auto add = [&](const std::string& name, const std::string& kind) {
    sum += XXH3_64bits_withSeed(kind.data(), kind.size(), XXH3_64bits(name.data(), name.size()));
  };
  for (const Field& field : table.fields) add(field.name, FormatType(field.dtype, field.shape));
  for (const Sampler& sampler : table.samplers) add(sampler.name, Describe(sampler));
  return sum;
}

}  // namespace replayring
