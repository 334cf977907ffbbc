// replayring._core: the C++ API with positional arguments. The package around it adds names, defaults and docs.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "core/status.h"
#include "core/text.h"
#include "proto/grpc_runtime.h"
#include "python/src/arrays.h"
#include "python/src/calls.h"
#include "replayring/client.h"
#include "replayring/server.h"

namespace replayring::python {
namespace {

using Seconds = std::optional<double>;  // None is the client's timeout, and infinity is no limit.
using Object = std::optional<nb::object>;
using Names = std::vector<std::string>;
using FieldTuple = std::tuple<std::string, std::string, std::vector<int64_t>>;
using TableTuple = std::tuple<std::string, std::vector<FieldTuple>, int64_t, int64_t, std::string, int64_t>;

Timeout ToTimeout(Seconds seconds) { return seconds ? Timeout(*seconds) : Timeout(); }

Table ToTable(const TableTuple& tuple) {
  const auto& [name, fields, num_envs, capacity, device, min_steps] = tuple;
  Table table{name, {}, num_envs, capacity, device, min_steps};
  for (const auto& [field, dtype, shape] : fields) {
    table.fields.push_back({field, Check(ParseDType(dtype)), Shape(shape.begin(), shape.end())});
  }
  return table;
}

TableTuple FromTable(const Table& table) {
  std::vector<FieldTuple> fields;
  fields.reserve(table.fields.size());
  for (const Field& field : table.fields) {
    fields.emplace_back(field.name, DTypeName(field.dtype), std::vector(field.shape.begin(), field.shape.end()));
  }
  return {table.name, fields, table.num_envs, table.capacity, table.device, table.min_steps};
}

Boundary ToBoundary(std::string_view name) {
  if (name == "cross") return Boundary::kCross;
  if (name == "pad") return Boundary::kPad;
  if (name != "episode") Check(InvalidArgument(R"(boundary must be "episode", "cross" or "pad", got {})", Quote(name)));
  return Boundary::kEpisode;
}

Arrays ToOut(std::string_view table, const Object& out) {
  return out ? ToArrays(*out, Access::kWrite, {"table", table, "`out` array"}) : Arrays();
}

ClientOptions ToClientOptions(std::string transport, double timeout) {
  return {.transport = std::move(transport), .timeout = timeout, .interrupted = SignalRaised};
}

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
};

void BindArrays(nb::module_& module) {
  nb::class_<Arrays>(module, "Arrays")
      .def("names",
           [](const Arrays& arrays) {
             Names names;
             for (const auto& [name, array] : arrays) names.push_back(name);
             return names;
           })
      .def(
          "find",
          [](const Arrays& arrays, std::string_view name) -> std::optional<std::pair<nb::object, bool>> {
            const Array* array = arrays.Find(name);
            if (array == nullptr) return std::nullopt;
            return std::pair(ToNumpy(*array), array->dtype() == DType::kBFloat16);
          },
          "The array and whether it holds the bits of bfloat16s, or None.");

  nb::class_<Batch> batch(module, "Batch");
  batch.def("fields", &Batch::fields, nb::rv_policy::reference_internal)
      .def("weights", [](const Batch& self, double beta, bool over_table) {
        return ToNumpy(Check(self.Weights(beta, over_table ? Normalize::kTable : Normalize::kBatch)));
      });
  for (const auto& [name, member] :
       {std::pair{"is_first", &Batch::is_first}, std::pair{"is_last", &Batch::is_last},
        std::pair{"is_terminal", &Batch::is_terminal}, std::pair{"is_interrupted", &Batch::is_interrupted},
        std::pair{"mask", &Batch::mask}, std::pair{"steps", &Batch::steps}, std::pair{"env", &Batch::env},
        std::pair{"start", &Batch::start}, std::pair{"probability", &Batch::probability}}) {
    batch.def(name, [member = member](const Batch& self) { return ToNumpy((self.*member)()); });
  }
}

void BindWriter(nb::module_& module) {
  nb::class_<NamedWriter>(module, "Writer")
      .def("envs", [](const NamedWriter& self) { return self.writer.envs(); })
      .def("closed", [](const NamedWriter& self) { return self.writer.closed(); })
      .def("append",
           [](NamedWriter& self, const Object& step, const Object& is_last, const Object& is_terminal,
              const Object& envs, const Object& mask, Seconds timeout) {
             const Arrays fields = self.Fields(step.value_or(nb::none()));
             const AppendOptions options{self.ToFlag("is_last", is_last), self.ToFlag("is_terminal", is_terminal),
                                         self.Envs(envs), self.Mask(mask), ToTimeout(timeout)};
             Blocking([&] { return self.writer.Append(fields, options); });
           })
      .def("extend",
           [](NamedWriter& self, const Object& steps, const Object& is_last, const Object& is_terminal,
              const Object& envs, Seconds timeout) {
             const Arrays fields = self.Fields(steps.value_or(nb::none()));
             const ExtendOptions options{self.ToFlag("is_last", is_last), self.ToFlag("is_terminal", is_terminal),
                                         self.Envs(envs), ToTimeout(timeout)};
             Blocking([&] { return self.writer.Extend(fields, options); });
           })
      .def("end_episode",
           [](NamedWriter& self, const Object& step, const Object& is_terminal, const Object& envs, const Object& mask,
              Seconds timeout) {
             const Arrays fields = self.Fields(step.value_or(nb::none()));
             const EndEpisodeOptions options{self.ToFlag("is_terminal", is_terminal), self.Envs(envs), self.Mask(mask),
                                             ToTimeout(timeout)};
             Blocking([&] { return self.writer.EndEpisode(fields, options); });
           })
      .def("flush",
           [](NamedWriter& self, Seconds timeout) { Blocking([&] { return self.writer.Flush(ToTimeout(timeout)); }); })
      .def("close",
           [](NamedWriter& self, Seconds timeout) { Blocking([&] { return self.writer.Close(ToTimeout(timeout)); }); });
}

void BindSampling(nb::module_& module, nb::class_<Client>& client) {
  nb::class_<BatchStream>(module, "Stream")
      .def("next",
           [](BatchStream& self, Seconds timeout) { return Blocking([&] { return self.Next(ToTimeout(timeout)); }); })
      .def("close", [](BatchStream& self) { WithoutGil([&] { self.Close(); }); });

  client
      .def("sample",
           [](const Client& self, std::string_view table, int64_t batch_size, int64_t length, std::string_view boundary,
              Names fields, bool time_major, std::optional<uint64_t> seed, const Object& out, Seconds timeout) {
             const SampleOptions options{batch_size, length, ToBoundary(boundary), std::move(fields),
                                         time_major, seed,   ToOut(table, out),    ToTimeout(timeout)};
             return Blocking([&] { return self.Sample(table, options); });
           })
      .def("read",
           [](const Client& self, std::string_view table, const Object& envs, const Object& starts, int64_t length,
              Names fields, bool time_major, const Object& out, Seconds timeout) {
             const std::vector<int64_t> env_ids = ToIntegers(envs.value_or(nb::none()), {"table", table, "envs"});
             const std::vector<int64_t> steps = ToIntegers(starts.value_or(nb::none()), {"table", table, "starts"});
             const ReadOptions options{length, std::move(fields), time_major, ToOut(table, out), ToTimeout(timeout)};
             return Blocking([&] { return self.Read(table, env_ids, steps, options); });
           })
      .def("stream",
           [](const Client& self, std::string_view table, int64_t batch_size, int64_t length, std::string_view boundary,
              Names fields, bool time_major, std::optional<uint64_t> seed, int64_t prefetch, Seconds timeout) {
             const StreamOptions options{batch_size, length,   ToBoundary(boundary), std::move(fields), time_major,
                                         seed,       prefetch, ToTimeout(timeout)};
             return Blocking([&] { return self.Stream(table, options); });
           });
}

void BindClient(nb::module_& module) {
  nb::class_<Client> client(module, "Client");
  client.def("transport", &Client::transport)
      .def("create_table",
           [](const Client& self, const TableTuple& tuple, Seconds timeout) {
             const Table table = ToTable(tuple);
             Blocking([&] { return self.CreateTable(table, ToTimeout(timeout)); });
           })
      .def("delete_table",
           [](const Client& self, std::string_view table, Seconds timeout) {
             Blocking([&] { return self.DeleteTable(table, ToTimeout(timeout)); });
           })
      .def("clear", [](const Client& self, std::string_view table,
                       Seconds timeout) { Blocking([&] { return self.Clear(table, ToTimeout(timeout)); }); })
      .def("tables", [](const Client& self,
                        Seconds timeout) { return Blocking([&] { return self.Tables(ToTimeout(timeout)); }); })
      .def("info",
           [](const Client& self, std::string_view table, Seconds timeout) {
             const TableInfo info = Blocking([&] { return self.Info(table, ToTimeout(timeout)); });
             return std::tuple(FromTable(info.table), info.steps, info.appended, info.sampled, info.writers);
           })
      .def("writer",
           [](const Client& self, const std::string& table, int64_t count, Seconds timeout) {
             return NamedWriter{Blocking([&] { return self.NewWriter(table, count, ToTimeout(timeout)); }), table};
           })
      .def("writer_for",
           [](const Client& self, const std::string& table, const nb::object& envs, Seconds timeout) {
             const std::vector<int64_t> ids = ToIntegers(envs, {"table", table, "envs"});
             return NamedWriter{Blocking([&] { return self.NewWriterFor(table, ids, ToTimeout(timeout)); }), table};
           })
      .def("publish",
           [](const Client& self, std::string_view name, const Object& mapping, Seconds timeout) {
             const Arrays arrays = ToArrays(mapping.value_or(nb::none()), Access::kRead, {"weights", name, "array"});
             return Blocking([&] { return self.Publish(name, arrays, ToTimeout(timeout)); });
           })
      .def("fetch",
           [](const Client& self, std::string_view name, int64_t newer_than, Seconds timeout) {
             Weights weights = Blocking([&] { return self.Fetch(name, newer_than, ToTimeout(timeout)); });
             return std::pair(weights.version, std::move(weights.arrays));
           })
      .def("close",
           [](const Client& self, Seconds timeout) { Blocking([&] { return self.Close(ToTimeout(timeout)); }); });
  BindSampling(module, client);

  module.def("connect", [](std::string_view address, std::string transport, double timeout) {
    const ClientOptions options = ToClientOptions(std::move(transport), timeout);
    return Blocking([&] { return Connect(address, options); });
  });
}

void BindServer(nb::module_& module) {
  nb::class_<Server>(module, "Server")
      .def("address", &Server::address)
      .def("client",
           [](const Server& self, double timeout) { return Check(self.client(ToClientOptions("", timeout))); })
      .def("stop", [](Server& self) { WithoutGil([&] { self.Stop(); }); });

  module.def("start_server",
             [](const std::vector<TableTuple>& tuples, std::string address, std::optional<int64_t> memory_limit,
                std::optional<int64_t> threads, double lease_timeout, bool allow_unauthenticated,
                std::optional<std::string> shm_socket, std::string shm_access) {
               std::vector<Table> tables;
               std::ranges::transform(tuples, std::back_inserter(tables), ToTable);
               const ServerOptions options{std::move(address),   memory_limit,          threads,
                                           lease_timeout,        allow_unauthenticated, std::move(shm_socket),
                                           std::move(shm_access)};
               return Blocking([&] { return Server::Start(tables, options); });
             });
}

}  // namespace
}  // namespace replayring::python

NB_MODULE(_core, module) {
  using namespace replayring;          // NOLINT(google-build-using-namespace)
  using namespace replayring::python;  // NOLINT(google-build-using-namespace)
  nb::set_leak_warnings(false);        // Daemon threads may rightly hold objects at exit.
  QuietenGrpc();
  module.attr("version") = REPLAYRING_VERSION;
  module.def("dtype_name", [](std::string_view name) { return DTypeName(Check(ParseDType(name))); });
  module.def("check_table", [](const TableTuple& tuple) { Check(ToTable(tuple).Validate()); });
  BindMemory(module);
  BindArrays(module);
  BindWriter(module);
  BindClient(module);
  BindServer(module);
}
