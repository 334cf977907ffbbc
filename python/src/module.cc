// replayring._core: the C++ API with positional arguments. The package around it adds names, defaults and docs.
#include "python/src/bindings.h"
#include "python/src/dlpack.h"
#include "replayring/server.h"
#include "wire/grpc_runtime.h"

namespace replayring::python {
namespace {

void BindArrays(nb::module_& module) {
  nb::class_<Arrays>(module, "Arrays")
      .def(
          "index",
          [](const Arrays& arrays) {
            nb::typed<nb::dict, nb::str, int> positions = nb::dict();
            int64_t largest = 0;
            size_t next = 0;
            for (const auto& [name, array] : arrays) {
              positions[nb::str(name.data(), name.size())] = next++;
              largest = std::max(largest, array.size_bytes());
            }
            return std::pair(std::move(positions), largest);
          },
          "The position of each name, and the bytes of the largest array.")
      .def(
          "at",
          [](const Arrays& arrays, size_t position) {
            if (position >= arrays.size()) throw nb::index_error();
            const Array& array = arrays.item(position).second;
            return std::pair(ToPython(array), array.dtype() == DType::kBFloat16);
          },
          "The array, and whether it holds the bits of bfloat16s.");
}

void BindClient(nb::module_& module) {
  nb::class_<Client> client(module, "Client");
  client.def("transport", &Client::transport)
      .def("shards", &Client::shards)
      .def("create_table",
           [](const Client& self, const Keywords& settings, Seconds timeout) {
             const Table table = ToTable(settings);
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
             return std::tuple(FromTable(info.table), info.steps, info.appended, info.sampled, info.writers,
                               info.dropped, info.stale_updates);
           })
      .def("publish",
           [](const Client& self, std::string_view name, const Object& mapping, Seconds timeout) {
             const Arrays arrays = ToArrays(mapping.value_or(nb::none()), Access::kRead, {"weights", name, "array"});
             return Blocking([&] { return self.Publish(name, arrays, ToTimeout(timeout)); });
           })
      .def("fetch",
           [](const Client& self, std::string_view name, int64_t newer_than, Seconds timeout) {
             Weights weights = Blocking([&] { return self.Fetch(name, newer_than, ToTimeout(timeout)); });
             return std::tuple(weights.version, std::move(weights.arrays),
                               nb::bytes(weights.structure.data(), weights.structure.size()));
           })
      .def("checkpoint",
           [](const Client& self, std::optional<std::string_view> name, Seconds timeout) {
             const std::string path = Blocking([&] {
               return name ? self.Checkpoint(*name, ToTimeout(timeout)) : self.Checkpoint(ToTimeout(timeout));
             });
             return nb::bytes(path.data(), path.size());
           })
      .def("close",
           [](const Client& self, Seconds timeout) { Blocking([&] { return self.Close(ToTimeout(timeout)); }); });
  BindWriting(module, client);
  BindSampling(module, client);

  module.def("connect", [](std::string_view address, const ClientOptions& options) {
    return Blocking([&] { return Connect(address, options); });
  });
  module.def("connect_shards", [](const std::vector<std::string>& addresses, const ClientOptions& options) {
    return Blocking([&] { return ConnectShards(addresses, options); });
  });
}

void BindServer(nb::module_& module) {
  nb::class_<Server>(module, "Server")
      .def("address", &Server::address)
      .def("metrics_address", &Server::metrics_address)
      .def("client", [](const Server& self, const ClientOptions& options) { return Check(self.client(options)); })
      .def("stop", [](Server& self) { Blocking([&] { return self.Shutdown(); }); });

  module.def("start_server", [](const std::vector<Keywords>& settings, const ServerOptions& options) {
    std::vector<Table> tables;
    std::ranges::transform(settings, std::back_inserter(tables), ToTable);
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
  module.def("check_table", [](const Keywords& settings) { ToTable(settings); });
  module.attr("STRUCTURE_NAME") = Weights::kStructureName;
  BindEnding(module);
  BindMemory(module);
  BindGpuMemory(module);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const absl::BadStatusOrAccess& error) {  // From a batch's metadata, on its way to a GPU.
      SetError(error.status());
    }
  });
  BindArrays(module);
  BindOptions(module);
  BindClient(module);
  BindServer(module);
}
