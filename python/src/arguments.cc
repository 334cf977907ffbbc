#include "python/src/arguments.h"

namespace replayring::python {
namespace {

template <typename T>
T ConvertInPython(const char* function, std::string_view name, nb::handle value) {
  return nb::cast<T>(CallHelper("replayring._arguments", function, nb::str(name.data(), name.size()), value));
}

// Converts `value` directly if it has exactly the Python type `usual`, and fits.
template <typename T>
T ConvertScalar(const PyTypeObject& usual, const char* function, std::string_view name, nb::handle value) {
  T result{};
  if (Py_TYPE(value.ptr()) == &usual && nb::try_cast(value, result, /*convert=*/false)) return result;
  return ConvertInPython<T>(function, name, value);
}

}  // namespace

void Convert(std::string_view name, nb::handle value, bool& target) {
  target = ConvertScalar<bool>(PyBool_Type, "as_bool", name, value);
}

void Convert(std::string_view name, nb::handle value, int64_t& target) {
  target = ConvertScalar<int64_t>(PyLong_Type, "as_int", name, value);
}

void Convert(std::string_view name, nb::handle value, uint64_t& target) {
  target = ConvertScalar<uint64_t>(PyLong_Type, "as_unsigned", name, value);
}

void Convert(std::string_view name, nb::handle value, double& target) {
  target = ConvertScalar<double>(PyFloat_Type, "as_float", name, value);
}

std::string ToText(std::string_view name, nb::handle value) {
  return ConvertScalar<std::string>(PyUnicode_Type, "as_text", name, value);
}

void Convert(std::string_view name, nb::handle value, std::string& target) {
  const bool optional = target.empty();
  if (optional && value.is_none()) return;
  target = ToText(name, value);
  if (optional && target.empty()) Check(InvalidArgument("{} is empty; name one, or pass None", name));
}

void Convert(std::string_view name, nb::handle value, std::vector<std::string>& target) {
  if (value.is_none()) return;
  const bool usual = PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr());
  if (usual && nb::try_cast(value, target, /*convert=*/false) && !target.empty()) return;
  target = ConvertInPython<std::vector<std::string>>("as_names", name, value);
}

void Convert(std::string_view name, nb::handle value, std::vector<Stack>& target) {
  if (value.is_none()) return;
  using Tuples = std::vector<std::tuple<std::string, int64_t, std::string>>;
  for (auto& [field, frames, pad] : ConvertInPython<Tuples>("as_stacks", name, value)) {
    target.push_back({std::move(field), frames, Check(ParseChoice<StackPad>(pad))});
  }
}

}  // namespace replayring::python
