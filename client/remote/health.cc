#include "client/remote/health.h"

#include <google/protobuf/wrappers.pb.h>

#include "client/remote/channel.h"
#include "core/status.h"
#include "proto/grpc_runtime.h"

namespace replayring {

absl::Status CheckHealth(std::string_view address, double timeout_seconds) {
  constexpr int kServing = 1;
  RR_RETURN_IF_ERROR(CheckTimeout(timeout_seconds));
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel, Channel::Open(address));
  // On the wire, HealthCheckRequest is one string and HealthCheckResponse one number.
  google::protobuf::StringValue service;
  google::protobuf::Int32Value state;
  service.set_value(std::string(kServiceName));
  Wait wait(timeout_seconds);
  absl::Status status = channel->Unary("/grpc.health.v1.Health/Check", service, state, wait);
  if (absl::IsUnavailable(status) && !wait.over()) return absl::UnavailableError(channel->Lost(status).reason);
  if (absl::IsNotFound(status)) return FailedPrecondition("{} is not a replayring server", channel->address());
  if (status.ok() && state.value() != kServing) return Unavailable("{} is not serving", channel->address());
  return status;
}

}  // namespace replayring
