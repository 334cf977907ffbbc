#include "tests/injection/rig.h"

#include <cstdlib>

#include "core/base/status.h"

namespace replayring::test {
namespace {

Server StartIn(const ScratchFolder& folder, const Table& table, ServerOptions options) {
  options.shm_socket = folder / "shm";
  return Ok(Server::Start({table}, options));
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::string path = "/tmp/replayring-injection-XXXXXX";  // A socket's path must be short.
  RR_CHECK(mkdtemp(path.data()) != nullptr);
  path_ = path;
}

ScratchFolder::~ScratchFolder() { std::filesystem::remove_all(path_); }

Rig::Rig(const std::string& transport, const std::string& sampler, ServerOptions options)
    : client_options{.transport = transport, .timeout = 60, .interrupted = EndFailureIfAwaited},
      model(sampler),
      server(StartIn(folder, model.table(), std::move(options))),
      inspector(Ok(server.client({.timeout = 60}))),
      client(Ok(Connect())) {
  Append(6);
  if (model.has_queue()) model.ExpectSameAndDrain(inspector);
  Append(4);
}

absl::StatusOr<Client> Rig::Connect() const {
  return client_options.transport == "local" ? server.client(client_options)
                                             : replayring::Connect(server.address(), client_options);
}

void Rig::Append(int64_t rows) {
  const Extension call = model.Extend(rows);
  Ok(Ok(inspector.NewWriter("t", TableModel::kEnvs)).Extend(call.steps, call.options));
  model.InterruptEpisodes();
}

void Rig::ExpectAllOrNothing(bool succeeded, const TableModel& changed) const {
  if (!succeeded && client_options.transport == "local") {
    EXPECT_EQ(model.Difference(inspector), "");
  } else if (succeeded || !model.Difference(inspector).empty()) {
    EXPECT_EQ(changed.Difference(inspector), "");
  }
}

}  // namespace replayring::test
