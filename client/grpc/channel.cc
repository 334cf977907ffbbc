#include "client/grpc/channel.h"

#include "core/base/status.h"
#include "core/base/text.h"

namespace replayring {

absl::Status Channel::Unary(std::string_view method, const Header& request, Header& response, Wait& wait) {
  RR_ASSIGN_OR_RETURN(const std::unique_ptr<OutgoingCall> call, Start(method, wait));
  Payload unused;
  RR_RETURN_IF_ERROR(call->WriteLast(request));
  RR_RETURN_IF_ERROR(call->Read(&response, unused));
  answered_ = true;
  return call->Finish();
}

absl::Status Channel::Persist(Wait& wait, absl::FunctionRef<absl::Status()> attempt) const {
  for (;;) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status) || wait.over()) return status;
    RR_RETURN_IF_ERROR(CheckSettings(status));
    RR_RETURN_IF_ERROR(wait.Pause(Lost(status)));
  }
}

absl::Status Channel::CheckSettings(const absl::Status& status) const {
  const std::string_view cause = answered_ ? "" : ExplainMismatch(Message(status));
  if (cause.empty()) return absl::OkStatus();
  return Unavailable("cannot connect to the server at {}: {} ({})", address(), cause, Message(status));
}

Obstacle Channel::Lost(const absl::Status& status) const {
  // gRPC reports a refused handshake as it does any broken connection.
  const char* const hint = answered_ ? ""
                           : tls()   ? "; if it is running, check that it uses TLS, and the certificates of both ends"
                                     : "; if it is running and uses TLS, give tls or tls_ca";
  return {fmt::format("cannot reach the server at {} ({}){}", address(), Message(status), hint), /*server_lost=*/true};
}

absl::Status ServerError(int code, const std::string& message, const std::string& address) {
  using enum absl::StatusCode;
  switch (const auto kind = static_cast<absl::StatusCode>(code)) {
    case kOk:
      return absl::OkStatus();
    case kInvalidArgument:
    case kNotFound:
    case kFailedPrecondition:
    case kResourceExhausted:
    case kDeadlineExceeded:
    case kPermissionDenied:
    case kDataLoss:
      return {kind, IsPrintable(message) ? message : Quote(message)};
    case kUnauthenticated:
      return ServerError(static_cast<int>(kPermissionDenied), message, address);
    case kUnimplemented:
      return FailedPrecondition("{} is not a replayring server, or is too old for this call", address);
    default:  // gRPC reports a broken connection by several codes.
      return absl::UnavailableError(message.empty() ? "the call was cut off" : Quote(message));
  }
}

Obstacle Unanswered(const std::string& address, const std::string& waiting, bool server_lost) {
  if (server_lost) return {fmt::format("cannot reach the server at {} (no answer)", address), server_lost};
  return {waiting.empty() ? fmt::format("the server at {} has not answered", address) : waiting};
}

absl::Status TickUnanswered(Wait& wait, Clock::time_point since, const Obstacle& obstacle) {
  // How long past its deadline a call waits for a server that is silent. The server times its own waits, and its
  // answer says more than the client could. This also lets a timeout of 0 poll.
  constexpr auto kGrace = std::chrono::seconds(1);
  return Clock::now() >= std::max(wait.deadline(), since) + kGrace ? wait.GiveUp(obstacle) : wait.Tick(obstacle);
}

}  // namespace replayring
