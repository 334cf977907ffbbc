// Between Python's arrays and replayring's, without copies.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "replayring/array.h"

namespace replayring::python {

namespace nb = nanobind;

enum class Access : uint8_t { kRead, kWrite };

// Names a value in an error, as in: table "replay", field "obs". The text is put together only then.
struct Subject {
  std::string_view owner_kind;
  std::string_view owner;
  std::string_view kind;
  std::string_view name = {};

  std::string ToString() const;
};

// The array keeps the object's memory alive. For reading, a list or a number is converted first.
Array ToArray(nb::handle value, Access access, const Subject& subject);

// The leaves of a mapping of arrays and further mappings, with their names joined by "/".
Arrays ToArrays(nb::handle mapping, Access access, Subject subject);

// A sequence of integers. Bools are refused: they would be a mask mistaken for ids.
std::vector<int64_t> ToIntegers(nb::handle value, const Subject& subject);

// Call it on import, before any other function here.
void BindMemory(nb::module_& module);

// A writable NumPy array, or a GpuMemory, that keeps the memory alive. NumPy has no bfloat16, so that comes as uint16.
nb::object ToPython(const Array& array);

}  // namespace replayring::python
