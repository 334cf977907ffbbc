// Valid messages for FilledDatabase(), to start mutating from.
#pragma once

#include <string>
#include <vector>

#include "replayring/v1/replay.pb.h"

namespace replayring::fuzz {

std::vector<v1::Query> Queries();
// With their payloads.
std::vector<v1::UpdateRequest> Updates();

struct Call {
  std::string method;
  std::vector<std::string> messages;
};

// Each list is served in order. Together they call every method.
std::vector<std::vector<Call>> Conversations();

}  // namespace replayring::fuzz
