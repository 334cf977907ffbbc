// Converts the Python value of an option or a setting to its C++ type.
//
// The usual values, such as an int for an int64_t, are converted here without running any Python code. Any other goes
// to a function of replayring._arguments, which converts it or raises an error that names the option.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/request/choices.h"
#include "python/src/bindings.h"

namespace replayring::python {

// `target` must hold the option's default. Where that is empty, None leaves it so, and an empty value is refused.
void Convert(std::string_view name, nb::handle value, bool& target);
void Convert(std::string_view name, nb::handle value, int64_t& target);
void Convert(std::string_view name, nb::handle value, uint64_t& target);
void Convert(std::string_view name, nb::handle value, double& target);
void Convert(std::string_view name, nb::handle value, std::string& target);
void Convert(std::string_view name, nb::handle value, std::vector<std::string>& target);
void Convert(std::string_view name, nb::handle value, std::vector<Stack>& target);

// Unlike Convert, this takes every string, and never None.
std::string ToText(std::string_view name, nb::handle value);

template <typename Enum>
  requires std::is_enum_v<Enum>
void Convert(std::string_view name, nb::handle value, Enum& target) {
  target = Check(ParseChoice<Enum>(ToText(name, value)));
}

template <typename T>
void Convert(std::string_view name, nb::handle value, std::optional<T>& target) {
  if (!value.is_none()) Convert(name, value, target.emplace());
}

}  // namespace replayring::python
