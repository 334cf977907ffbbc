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
using Names = std::vector<std::string>;

inline Timeout ToTimeout(Seconds seconds) { return seconds ? Timeout(*seconds) : Timeout(); }

// Their members are in the order of the structs', with a name first.
using FieldTuple = std::tuple<std::string, std::string, std::vector<int64_t>>;
using PrioritizedTuple =
    std::tuple<std::string, std::optional<int64_t>, std::optional<int64_t>, std::string, int64_t, int64_t, double>;
using QueueTuple = std::tuple<std::string, int64_t, int64_t, std::string, int64_t, std::string>;
using LimiterTuple = std::tuple<double, std::string, double>;
using TableTuple = std::tuple<std::string, std::vector<FieldTuple>, int64_t, int64_t, std::string, int64_t,
                              std::vector<PrioritizedTuple>, std::vector<QueueTuple>, std::optional<LimiterTuple>>;

Table ToTable(const TableTuple& tuple);
TableTuple FromTable(const Table& table);

void BindEnding(nb::module_& module);
void BindOptions(nb::module_& module);
void BindWriting(nb::module_& module, nb::class_<Client>& client);
void BindSampling(nb::module_& module, nb::class_<Client>& client);

}  // namespace replayring::python
