// Seeded random sequences of operations, against the brute-force model.
#include "tests/support/scenario.h"
#include "tests/support/transports.h"

namespace replayring::test {
namespace {

RR_ON_EACH_TRANSPORT(ModelTest);

TEST_P(ModelTest, RandomOperationsAgreeWithTheModel) { RunScenarios(client_, GetParam() == "local" ? 200 : 30); }

}  // namespace
}  // namespace replayring::test
