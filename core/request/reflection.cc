#include "core/request/reflection.h"

#include "core/base/status.h"
#include "core/request/choices.h"

namespace replayring {
namespace {

// `index` is ignored unless the setting is a list.
SettingValue GetValue(const SettingsMessage& message, const Setting& setting, int index) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  const bool list = setting.is_repeated();
  switch (setting.cpp_type()) {
    case Setting::CPPTYPE_BOOL:
      return list ? fields.GetRepeatedBool(message, &setting, index) : fields.GetBool(message, &setting);
    case Setting::CPPTYPE_INT64:
      return list ? fields.GetRepeatedInt64(message, &setting, index) : fields.GetInt64(message, &setting);
    case Setting::CPPTYPE_DOUBLE:
      return list ? fields.GetRepeatedDouble(message, &setting, index) : fields.GetDouble(message, &setting);
    case Setting::CPPTYPE_STRING:
      return list ? fields.GetRepeatedString(message, &setting, index) : fields.GetString(message, &setting);
    case Setting::CPPTYPE_ENUM:
      return WordFor(list ? *fields.GetRepeatedEnum(message, &setting, index) : *fields.GetEnum(message, &setting));
    default:
      RR_CHECK(setting.cpp_type() == Setting::CPPTYPE_MESSAGE);
      return list ? &fields.GetRepeatedMessage(message, &setting, index) : &fields.GetMessage(message, &setting);
  }
}

}  // namespace

std::vector<const Setting*> SettingsOf(const google::protobuf::Descriptor& message) {
  std::vector<const Setting*> settings(message.field_count());
  for (int i = 0; i < message.field_count(); ++i) settings[i] = message.field(i);
  return settings;
}

std::vector<SettingValue> GetValues(const SettingsMessage& message, const Setting& setting) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  int count = 1;
  if (setting.is_repeated()) {
    count = fields.FieldSize(message, &setting);
  } else if (setting.has_presence() || setting.cpp_type() == Setting::CPPTYPE_ENUM) {
    count = fields.HasField(message, &setting) ? 1 : 0;
  }
  std::vector<SettingValue> values(count);
  for (int i = 0; i < count; ++i) values[i] = GetValue(message, setting, i);
  return values;
}

absl::Status AddValue(SettingsMessage& message, const Setting& setting, const SettingValue& value) {
  using google::protobuf::Reflection;
  const auto store = [&](auto add, auto set, const auto& typed) {
    (message.GetReflection()->*(setting.is_repeated() ? add : set))(&message, &setting, typed);
    return absl::OkStatus();
  };
  if (const auto* flag = std::get_if<bool>(&value)) return store(&Reflection::AddBool, &Reflection::SetBool, *flag);
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return store(&Reflection::AddInt64, &Reflection::SetInt64, *integer);
  }
  if (const auto* number = std::get_if<double>(&value)) {
    return store(&Reflection::AddDouble, &Reflection::SetDouble, *number);
  }
  const auto& text = std::get<std::string>(value);
  if (setting.cpp_type() == Setting::CPPTYPE_ENUM) {
    RR_ASSIGN_OR_RETURN(const int index, Choices::Of(NameOf(setting), *setting.enum_type()).Find(text));
    return store(&Reflection::AddEnumValue, &Reflection::SetEnumValue, index + 1);
  }
  // An empty string would read as the default. A name has none, and validation explains what it must look like.
  if (text.empty() && setting.name() != "name") return InvalidArgument("{} must not be empty", NameOf(setting));
  if (setting.is_repeated()) {
    message.GetReflection()->AddString(&message, &setting, text);
  } else {
    message.GetReflection()->SetString(&message, &setting, text);
  }
  return absl::OkStatus();
}

SettingsMessage& AddMessage(SettingsMessage& message, const Setting& setting) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  return setting.is_repeated() ? *fields.AddMessage(&message, &setting) : *fields.MutableMessage(&message, &setting);
}

std::string NameOf(const SettingsMessage& item) {
  return item.GetReflection()->GetString(item, item.GetDescriptor()->FindFieldByName("name"));
}

}  // namespace replayring
