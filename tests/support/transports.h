// The fixture of the tests that every transport must pass.
#pragma once

#include <string>

#include "tests/support/support.h"

namespace replayring::test {

class OnEachTransport : public testing::TestWithParam<std::string> {
 protected:
  Client NewClient() const {
    const ClientOptions options{.transport = GetParam(), .timeout = 60};
    return Ok(GetParam() == "local" ? server_.client(options) : Connect(server_.address(), options));
  }

  Server server_ = Ok(Server::Start({}));
  Client client_ = NewClient();
};

}  // namespace replayring::test

// NOLINTBEGIN(bugprone-macro-parentheses): `suite` is a name.
#define RR_ON_EACH_TRANSPORT(suite)                                            \
  using suite = replayring::test::OnEachTransport;                             \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values("local", "grpc", "shm"), \
                           [](const auto& test) { return test.param; })
// NOLINTEND(bugprone-macro-parentheses)
