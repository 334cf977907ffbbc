#include "client/connection.h"
#include "client/remote/grpc_transport.h"
#include "client/remote/shm_transport.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {

absl::StatusOr<Client> Connect(std::string_view address, const ClientOptions& options) {
  if (options.transport != "auto" && options.transport != "grpc" && options.transport != "shm") {
    return InvalidArgument(R"(transport must be "auto", "grpc" or "shm", got {})", Quote(options.transport));
  }
  RR_ASSIGN_OR_RETURN(Wait wait, MakeWait(options, {}));
  RR_ASSIGN_OR_RETURN(std::shared_ptr<Channel> channel, Channel::Open(address, options));
  if (options.transport == "grpc") {
    auto transport = std::make_shared<GrpcTransport>(std::move(channel));
    RR_RETURN_IF_ERROR(transport->Tables(wait).status());
    return Connection::MakeClient(std::move(transport), options);
  }
  auto transport = std::make_shared<ShmTransport>(std::move(channel), /*required=*/options.transport == "shm");
  RR_RETURN_IF_ERROR(transport->Probe(wait));
  return Connection::MakeClient(std::move(transport), options);
}

}  // namespace replayring
