// What the files of replayring._core share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/src/arrays.h"
#include "python/src/calls.h"
#include "replayring/client.h"

namespace replayring::python {

using Seconds = std::optional<double>;  // None is the client's timeout, and infinity is no limit.
using Object = std::optional<nb::object>;
using Keywords = nb::typed<nb::dict, nb::str, nb::any>;

inline Timeout ToTimeout(Seconds seconds) { return seconds ? Timeout(*seconds) : Timeout(); }

// The package gives and takes a table's settings as nested dicts and lists, in the form of the message v1::Table.
Table ToTable(const Keywords& settings);
Keywords FromTable(const Table& table);

void BindEnding(nb::module_& module);
void BindOptions(nb::module_& module);
void BindWriting(nb::module_& module, nb::class_<Client>& client);
void BindSampling(nb::module_& module, nb::class_<Client>& client);

}  // namespace replayring::python
