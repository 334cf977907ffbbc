// Converts a table's settings between Python's dicts and C++, by way of their protobuf message.
#include "core/request/reflection.h"
#include "core/request/settings.h"
#include "python/src/arguments.h"

namespace replayring::python {
namespace {

void FillMessage(nb::handle settings, SettingsMessage& message);

template <typename T>
SettingValue ConvertSetting(const Setting& setting, nb::handle value) {
  T result{};
  Convert(NameOf(setting), value, result);
  return result;
}

void AddPythonValue(nb::handle value, SettingsMessage& message, const Setting& setting) {
  switch (setting.cpp_type()) {
    case Setting::CPPTYPE_MESSAGE:
      return FillMessage(value, AddMessage(message, setting));
    case Setting::CPPTYPE_BOOL:
      return Check(AddValue(message, setting, ConvertSetting<bool>(setting, value)));
    case Setting::CPPTYPE_INT64:
      return Check(AddValue(message, setting, ConvertSetting<int64_t>(setting, value)));
    case Setting::CPPTYPE_DOUBLE:
      return Check(AddValue(message, setting, ConvertSetting<double>(setting, value)));
    default:
      return Check(AddValue(message, setting, ToText(NameOf(setting), value)));
  }
}

void FillMessage(nb::handle settings, SettingsMessage& message) {
  for (const auto& [key, value] : nb::cast<nb::dict>(settings)) {
    const auto name = nb::cast<std::string>(key);
    const Setting* const setting = message.GetDescriptor()->FindFieldByName(name);
    if (setting == nullptr) throw nb::key_error(name.c_str());
    if (!setting->is_repeated()) {
      AddPythonValue(value, message, *setting);
    } else if (nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value)) {
      for (const nb::handle item : value) AddPythonValue(item, message, *setting);
    } else {
      Check(InvalidArgument("{} must be a list or a tuple", name));
    }
  }
}

nb::dict ToDict(const SettingsMessage& message);

struct ValueToPython {
  nb::object operator()(const SettingsMessage* message) const { return ToDict(*message); }
  nb::object operator()(const auto& value) const { return nb::cast(value); }
};

// A setting that is left out gets no key.
nb::dict ToDict(const SettingsMessage& message) {
  nb::dict settings;
  for (const Setting* setting : SettingsOf(*message.GetDescriptor())) {
    nb::list values;
    for (const SettingValue& value : GetValues(message, *setting)) values.append(std::visit(ValueToPython(), value));
    if (setting->is_repeated()) {
      settings[NameOf(*setting).c_str()] = nb::tuple(values);
    } else if (values.size() > 0) {
      settings[NameOf(*setting).c_str()] = nb::object(values[0]);
    }
  }
  return settings;
}

}  // namespace

Table ToTable(const Keywords& settings) {
  v1::Table message;
  FillMessage(settings, message);
  return Check(DecodeTable(message));
}

Keywords FromTable(const Table& table) {
  v1::Table message;
  EncodeTable(table, message);
  return ToDict(message);
}

}  // namespace replayring::python
