#include "cli/info_json.h"

#include <nlohmann/json.hpp>

#include "core/request/describe.h"
#include "core/request/reflection.h"
#include "core/request/settings.h"

namespace replayring {
namespace {

using Json = nlohmann::ordered_json;

Json ToJson(const SettingsMessage& message);

struct ValueToJson {
  Json operator()(const SettingsMessage* message) const { return ToJson(*message); }
  Json operator()(const auto& value) const { return value; }
};

// As in the config file, a list of messages is a map from their names.
Json ListToJson(const Setting& setting, const std::vector<SettingValue>& values) {
  Json json = setting.message_type() != nullptr ? Json::object() : Json::array();
  for (const SettingValue& value : values) {
    Json item = std::visit(ValueToJson(), value);
    if (json.is_object()) {
      item.erase("name");
      json[NameOf(*std::get<const SettingsMessage*>(value))] = std::move(item);
    } else {
      json.push_back(std::move(item));
    }
  }
  return json;
}

Json ToJson(const SettingsMessage& message) {
  Json json = Json::object();
  for (const Setting* setting : SettingsOf(*message.GetDescriptor())) {
    const std::string name = NameOf(*setting);
    const std::vector<SettingValue> values = GetValues(message, *setting);
    const bool is_kind = setting->real_containing_oneof() != nullptr;
    if (setting->is_repeated()) {
      json[name] = ListToJson(*setting, values);
    } else if (values.empty()) {
      if (setting->message_type() != nullptr && !is_kind) json[name] = nullptr;
    } else if (is_kind) {
      json["type"] = name;
      json.update(std::visit(ValueToJson(), values.front()));
    } else {
      json[name] = std::visit(ValueToJson(), values.front());
    }
  }
  return json;
}

Json ToJson(const TableInfo& info) {
  Json json = ToJson(EffectiveSettings(info.table));
  json.update({{"steps", info.steps},
               {"appended", info.appended},
               {"sampled", info.sampled},
               {"writers", info.writers},
               {"dropped", info.dropped},
               {"stale_updates", info.stale_updates}});
  return json;
}

}  // namespace

std::string InfoAsJson(const std::string& address, std::span<const TableInfo> tables) {
  Json json = {{"address", address}, {"tables", Json::array()}};
  for (const TableInfo& info : tables) json["tables"].push_back(ToJson(info));
  return json.dump(/*indent=*/2, ' ', /*ensure_ascii=*/true);
}

}  // namespace replayring
