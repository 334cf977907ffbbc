#include "python/src/bindings.h"
#include "python/src/dlpack.h"

namespace replayring::python {
namespace {

// A writer, and the conversions of its arguments.
struct NamedWriter {
  Writer writer;
  std::string table;

  Arrays Fields(nb::handle step) const { return ToArrays(step, Access::kRead, {"table", table, "field"}); }
  std::optional<Array> Mask(const Object& mask) const {
    return mask ? std::optional(ToArray(*mask, Access::kRead, {"table", table, "mask"})) : std::nullopt;
  }
  std::optional<std::vector<int64_t>> Envs(const Object& envs) const {
    return envs ? std::optional(ToIntegers(*envs, {"table", table, "envs"})) : std::nullopt;
  }
  Flag ToFlag(const char* name, const Object& flag) const {
    if (!flag || PyBool_Check(flag->ptr())) return flag && flag->ptr() == Py_True;
    return ToArray(*flag, Access::kRead, {"table", table, name});
  }
  // The package passes None, or a list of (sampler, value).
  Priorities ToPriorities(const Object& pairs) const {
    Priorities priorities;
    if (!pairs) return priorities;
    for (const nb::handle pair : *pairs) {
      const auto name = nb::cast<std::string>(pair[0]);
      const nb::object value = pair[1];
      if (PyFloat_Check(value.ptr())) {
        priorities.emplace_back(name, PyFloat_AsDouble(value.ptr()));
      } else {
        priorities.emplace_back(name, ToArray(value, Access::kRead, {"table", table, "priority", name}));
      }
    }
    return priorities;
  }
};

}  // namespace

void BindWriting(nb::module_& module, nb::class_<Client>& client) {
  nb::class_<NamedWriter>(module, "Writer")
      .def("envs", [](const NamedWriter& self) { return self.writer.envs(); })
      .def("listed_envs", [](const NamedWriter& self,
                             const nb::object& envs) { return ToIntegers(envs, {"table", self.table, "envs"}); })
      .def("episode_rows", [](const NamedWriter& self) { return self.writer.episode_rows(); })
      .def("closed", [](const NamedWriter& self) { return self.writer.closed(); })
      .def("append",
           [](NamedWriter& self, const Object& step, const Object& is_last, const Object& is_terminal,
              const Object& envs, const Object& mask, const Object& priority, Seconds timeout) {
             const Arrays fields = self.Fields(step.value_or(nb::none()));
             const AppendOptions options{self.ToFlag("is_last", is_last),
                                         self.ToFlag("is_terminal", is_terminal),
                                         self.Envs(envs),
                                         self.Mask(mask),
                                         self.ToPriorities(priority),
                                         ToTimeout(timeout)};
             Blocking([&] { return self.writer.Append(fields, options); });
           })
      .def("extend",
           [](NamedWriter& self, const Object& steps, const Object& is_last, const Object& is_terminal,
              const Object& envs, const Object& priority, Seconds timeout) {
             const Arrays fields = self.Fields(steps.value_or(nb::none()));
             const ExtendOptions options{self.ToFlag("is_last", is_last), self.ToFlag("is_terminal", is_terminal),
                                         self.Envs(envs), self.ToPriorities(priority), ToTimeout(timeout)};
             Blocking([&] { return self.writer.Extend(fields, options); });
           })
      .def("end_episode",
           [](NamedWriter& self, const Object& step, const Object& is_terminal, const Object& envs, const Object& mask,
              const Object& priority, Seconds timeout) {
             const Arrays fields = self.Fields(step.value_or(nb::none()));
             const EndEpisodeOptions options{self.ToFlag("is_terminal", is_terminal), self.Envs(envs), self.Mask(mask),
                                             self.ToPriorities(priority), ToTimeout(timeout)};
             Blocking([&] { return self.writer.EndEpisode(fields, options); });
           })
      .def("step",
           [](NamedWriter& self, const Object& step, const Object& terminated, const Object& truncated,
              const Object& final, const Object& envs, const Object& mask, const Object& priority, Seconds timeout) {
             const Arrays fields = self.Fields(step.value_or(nb::none()));
             const StepOptions options{self.ToFlag("terminated", terminated),
                                       self.ToFlag("truncated", truncated),
                                       final ? std::optional(self.Fields(*final)) : std::nullopt,
                                       self.Envs(envs),
                                       self.Mask(mask),
                                       self.ToPriorities(priority),
                                       ToTimeout(timeout)};
             Blocking([&] { return self.writer.Step(fields, options); });
           })
      .def("close_unattended", [](NamedWriter& self) { Blocking([&] { return self.writer.CloseUnattended(); }); })
      .def("flush",
           [](NamedWriter& self, Seconds timeout) {
             Blocking([&] { return self.writer.Flush(ToTimeout(timeout)); });
             ReleaseFinishedInputs();
           })
      .def("close", [](NamedWriter& self, Seconds timeout) {
        Blocking([&] { return self.writer.Close(ToTimeout(timeout)); });
        ReleaseFinishedInputs();
      });
  client
      .def("writer",
           [](const Client& self, const std::string& table, int64_t count, Seconds timeout) {
             return NamedWriter{Blocking([&] { return self.NewWriter(table, count, ToTimeout(timeout)); }), table};
           })
      .def("writer_for", [](const Client& self, const std::string& table, const nb::object& envs, Seconds timeout) {
        const std::vector<int64_t> ids = ToIntegers(envs, {"table", table, "envs"});
        return NamedWriter{Blocking([&] { return self.NewWriterFor(table, ids, ToTimeout(timeout)); }), table};
      });
}

}  // namespace replayring::python
