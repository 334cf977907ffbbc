// The server that each trial starts from.
#pragma once

#include <filesystem>
#include <string>

#include "tests/injection/sweep.h"
#include "tests/injection/table_model.h"

namespace replayring::test {

// A new folder, which is removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string operator/(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

// A server whose table "t" has wrapped around, and has no writer. A queue has four slices from each environment.
struct Rig {
  Rig(const std::string& transport, const std::string& sampler, ServerOptions options = {});

  // Returns another client on the rig's transport.
  absl::StatusOr<Client> Connect() const;
  // Appends to the table and to the model, through a writer that it closes again.
  void Append(int64_t rows);
  // Checks the table after a call that was to turn `model` into `changed`. If the call has failed on the local
  // transport, it must have changed nothing. Over a connection it may have been only the answer that failed.
  void ExpectAllOrNothing(bool succeeded, const TableModel& changed) const;

  const ScratchFolder folder;
  const ClientOptions client_options;
  TableModel model;
  Server server;
  const Client inspector;  // It is local, and only ever used while nothing fails.
  const Client client;
};

// The parameters are a transport and a kind of sampler.
class RigTest : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  static const std::string& transport() { return std::get<0>(GetParam()); }
  static const std::string& sampler() { return std::get<1>(GetParam()); }
};

}  // namespace replayring::test

// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name.
#define RR_RIG_SUITE(suite, transports, samplers)                             \
  using suite = replayring::test::RigTest;                                    \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Combine(transports, samplers), \
                           [](const auto& test) { return std::get<0>(test.param) + "_" + std::get<1>(test.param); })
// NOLINTEND(bugprone-macro-parentheses)
#define RR_ALL_TRANSPORTS testing::Values("local", "grpc", "shm")
#define RR_ALL_SAMPLERS testing::Values("uniform", "prioritized", "queue")
