#include "client/remote/channel.h"

#include "core/status.h"

namespace replayring {

absl::Status Channel::Unary(std::string_view method, const Header& request, Header& response, Wait& wait) {
  const std::unique_ptr<OutgoingCall> call = Start(method, wait);
  Payload unused;
  RR_RETURN_IF_ERROR(call->WriteLast(request));
  RR_RETURN_IF_ERROR(call->Read(&response, unused));
  return call->Finish();
}

absl::Status Channel::Persist(Wait& wait, absl::FunctionRef<absl::Status()> attempt) const {
  for (;;) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status) || wait.over()) return status;
    RR_RETURN_IF_ERROR(wait.Pause(Lost(status)));
  }
}

Obstacle Channel::Lost(const absl::Status& status) const {
  return {fmt::format("cannot reach the server at {} ({})", address(), Message(status)), /*server_lost=*/true};
}

}  // namespace replayring
