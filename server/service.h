// The methods of replayring.v1.ReplayService: each decodes a request, calls core and encodes the answer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/database/database.h"
#include "server/admission.h"
#include "server/queue_learners.h"
#include "wire/message_stream.h"

namespace replayring {

// The server's end of a call.
class IncomingCall : public MessageStream {
 public:
  virtual bool cancelled() const = 0;
  // Or empty.
  virtual std::string_view token() const = 0;
};

// What the methods work on.
struct Service {
  std::shared_ptr<Database> database;
  std::shared_ptr<Admission> admission;
  std::string shm_socket = {};  // Empty if there is none.
  bool own_user_only = false;   // Whether the endpoints refuse the host's other users.
  std::shared_ptr<QueueLearners> queue_learners = std::make_shared<QueueLearners>();
};

struct Method {
  std::string_view name;
  Action action;
  // What the call is refused with if the server has no room for it. OK for one that is too short to count.
  absl::StatusCode when_full;
  absl::Status (*serve)(const Service& service, IncomingCall& call);
};

// Memory that counts against the budget for as long as the request, or gRPC, holds it.
absl::StatusOr<Buffer> AllocateInTransit(Database& database, Traffic traffic, int64_t bytes, Wait& wait);
// Memory for an update's converted values. It doesn't wait, because the update's own payload may be what is in the way.
absl::StatusOr<Buffer> AllocateScratch(Database& database, int64_t bytes);

std::span<const Method> ServiceMethods();

// Serves one call to its end, if its token allows that. It runs on a thread of its own, and may block.
absl::Status ServeCall(const Service& service, const Method& method, IncomingCall& call);

}  // namespace replayring
