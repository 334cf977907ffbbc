// The methods of replayring.v1.ReplayService: each decodes a request, calls core and encodes the answer.
#pragma once

#include <memory>
#include <span>
#include <string>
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

// What the methods work on.
struct Service {
  std::shared_ptr<Database> database;
  std::string shm_socket;  // Empty if there is none.
};

struct Method {
  std::string_view name;
  // Serves one call to its end. It runs on a thread of its own, and may block.
  absl::Status (*serve)(const Service& service, IncomingCall& call);
};

std::span<const Method> ServiceMethods();

}  // namespace replayring
