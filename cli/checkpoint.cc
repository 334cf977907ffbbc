// `replayring checkpoint`: has a server save, and waits for that.
#include "cli/commands.h"
#include "core/status.h"
#include "core/text.h"

namespace replayring {

absl::Status TakeCheckpoint(const RemoteFlags& flags) {
  RR_ASSIGN_OR_RETURN(const Client client, Connect(flags.address, flags.ToOptions()));
  RR_ASSIGN_OR_RETURN(const std::string path, client.Checkpoint(flags.timeout.value_or(Timeout::Forever().seconds())));
  fmt::print("saved {}\n", IsPrintable(path) ? path : Quote(path));
  return absl::OkStatus();
}

}  // namespace replayring
