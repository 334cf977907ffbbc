// Reads and writes the messages of settings.h by their descriptors, for code that treats all settings alike.
// It is too slow for the path of a draw or an append.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"

namespace replayring {

using SettingsMessage = google::protobuf::Message;

// A setting is one field of a message. It is a bool, an int64, a double, a string, an enum, a message, or a list.
using Setting = google::protobuf::FieldDescriptor;

// An enum is given as the word that users write for it: BOUNDARY_PAD is "pad".
using SettingValue = std::variant<bool, int64_t, double, std::string, const SettingsMessage*>;

// Returns the settings in the order of the .proto file.
std::vector<const Setting*> SettingsOf(const google::protobuf::Descriptor& message);

inline std::string NameOf(const Setting& setting) { return std::string(setting.name()); }

// Returns the items of a list. Any other setting gives one value, or none if it is left out.
std::vector<SettingValue> GetValues(const SettingsMessage& message, const Setting& setting);

// Both set the setting, or append to it if it is a list. `value` must have the setting's type, and be no message.
absl::Status AddValue(SettingsMessage& message, const Setting& setting, const SettingValue& value);
SettingsMessage& AddMessage(SettingsMessage& message, const Setting& setting);

// Returns the `name` of a message that is an item of a list, such as a v1::Field or a v1::Sampler.
std::string NameOf(const SettingsMessage& item);

}  // namespace replayring
