// The methods of replayring.v1.ReplayService: each decodes a request, calls core and encodes the answer.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "core/database.h"
#include "proto/message_stream.h"

namespace replayring {

// The server's end of a call.
class IncomingCall : public MessageStream {
 public:
  virtual bool cancelled() const = 0;
};

struct Method {
  std::string_view name;
  // Serves one call to its end. It runs on a thread of its own, and may block.
  absl::Status (*serve)(Database& database, IncomingCall& call);
};

std::span<const Method> ServiceMethods();

}  // namespace replayring
