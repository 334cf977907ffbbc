// `replayring health` asks gRPC's standard health service whether the server is serving.
#include "cli/commands.h"
#include "client/grpc/channel.h"
#include "core/base/status.h"
#include "grpc/health/v1/health.pb.h"
#include "wire/grpc_runtime.h"

namespace replayring {

absl::Status PrintHealth(const RemoteFlags& flags) {
  const ClientOptions options = flags.ToOptions();
  RR_RETURN_IF_ERROR(CheckTimeout(options.timeout.seconds()));
  RR_ASSIGN_OR_RETURN(const std::shared_ptr<Channel> channel, Channel::Open(flags.address, options));
  grpc::health::v1::HealthCheckRequest request;
  grpc::health::v1::HealthCheckResponse response;
  request.set_service(std::string(kServiceName));
  Wait wait(options.timeout.seconds());
  const absl::Status status = channel->Unary("/grpc.health.v1.Health/Check", request, response, wait);
  if (absl::IsUnavailable(status) && !wait.over()) {
    RR_RETURN_IF_ERROR(channel->CheckSettings(status));
    return absl::UnavailableError(channel->Lost(status).reason);
  }
  if (absl::IsNotFound(status)) return FailedPrecondition("{} is not a replayring server", flags.address);
  RR_RETURN_IF_ERROR(status);
  if (response.status() != response.SERVING) return Unavailable("{} is not serving", flags.address);
  fmt::print("{} is serving\n", flags.address);
  return absl::OkStatus();
}

}  // namespace replayring
