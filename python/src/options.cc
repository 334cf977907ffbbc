// Binds the options of clients and servers. Both get a hook that lets Ctrl-C stop their long calls.
#include "core/request/choices.h"
#include "python/src/bindings.h"
#include "replayring/server.h"

namespace replayring::python {

void BindOptions(nb::module_& module) {
  nb::class_<ClientOptions>(module, "ClientOptions")
      .def("__init__",
           [](ClientOptions* self, double timeout, Seconds connect_timeout) {
             new (self) ClientOptions{.timeout = timeout,
                                      .interrupted = SignalRaised,
                                      .connect_timeout = ToTimeout(connect_timeout),
                                      .warn = WarnAfterCall,
                                      .confirm_by_hand = true};
           })
      .def_rw("transport", &ClientOptions::transport)
      .def_rw("token", &ClientOptions::token)
      .def_rw("token_file", &ClientOptions::token_file)
      .def_rw("tls", &ClientOptions::tls)
      .def_rw("tls_ca", &ClientOptions::tls_ca)
      .def_rw("tls_cert", &ClientOptions::tls_cert)
      .def_rw("tls_key", &ClientOptions::tls_key)
      .def_rw("tls_server_name", &ClientOptions::tls_server_name);

  nb::class_<ServerOptions>(module, "ServerOptions")
      .def("__init__", [](ServerOptions* self) { new (self) ServerOptions{.interrupted = SignalRaised}; })
      .def("add_token",
           [](ServerOptions& self, std::string_view role, std::string secret) {
             const absl::StatusOr<Role> known = ParseChoice<Role>(role);
             // Its own message would quote the word, which is a secret if the mapping is the wrong way round.
             if (!known.ok())
               Check(InvalidArgument(R"(tokens must map "actor", "learner", "admin" or "monitor" to tokens)"));
             self.tokens.push_back({*known, std::move(secret)});
           })
      .def_rw("address", &ServerOptions::address)
      .def_rw("metrics_address", &ServerOptions::metrics_address)
      .def_rw("memory_limit", &ServerOptions::memory_limit)
      .def_rw("threads", &ServerOptions::threads)
      .def_rw("lease_timeout", &ServerOptions::lease_timeout)
      .def_rw("allow_unauthenticated", &ServerOptions::allow_unauthenticated)
      .def_rw("shm_socket", &ServerOptions::shm_socket)
      .def_rw("shm_access", &ServerOptions::shm_access)
      .def_rw("checkpoint_dir", &ServerOptions::checkpoint_dir)
      .def_rw("checkpoint_interval", &ServerOptions::checkpoint_interval)
      .def_rw("checkpoint_keep", &ServerOptions::checkpoint_keep)
      .def_rw("restore", &ServerOptions::restore)
      .def_rw("token_file", &ServerOptions::token_file)
      .def_rw("tls_cert", &ServerOptions::tls_cert)
      .def_rw("tls_key", &ServerOptions::tls_key)
      .def_rw("tls_client_ca", &ServerOptions::tls_client_ca)
      .def_rw("max_connections", &ServerOptions::max_connections)
      .def_rw("transit_limit", &ServerOptions::transit_limit);
}

}  // namespace replayring::python
